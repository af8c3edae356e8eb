"""What a cluster does to a healthy job. Each is a context manager, for as long as it lasts."""

from contextlib import contextmanager

from outages import cut_link, mend_link
from sandbox import HEAD

SCRATCH = "scratch"
"""Holds the jobs' logs and their TMPDIR."""


def _any_host(cluster, random):
    return random.choice([HEAD, *cluster.config.nodes])


@contextmanager
def _link(cluster, host, percent):
    cut_link(cluster, host, percent)
    yield
    mend_link(cluster, host)


def silent_login_host(cluster, _random):
    return _link(cluster, HEAD, 100)


def silent_node(cluster, random):
    return _link(cluster, random.choice(cluster.config.nodes), 100)


def packet_loss(cluster, random):
    return _link(cluster, _any_host(cluster, random), random.randint(10, 50))


@contextmanager
def slurmctld_down(cluster, _random):
    [pid] = cluster.run("pgrep --oldest --exact slurmctld", check=True).stdout.split()
    cluster.run(f"kill -STOP {pid}", root=True, check=True)
    yield
    cluster.run(f"kill -CONT {pid}", root=True, check=True)


@contextmanager
def suspension(cluster, _random):
    jobs = cluster.run("squeue --noheader --format=%A", check=True).stdout.split()
    cluster.run(f"scontrol suspend {','.join(jobs)}", root=True, check=True)
    yield
    cluster.run(f"scontrol resume {','.join(jobs)}", root=True, check=True)


@contextmanager
def deleted_directory(cluster, _random):
    cluster.run(f"until rm -rf {SCRATCH}/*; do :; done", check=True)
    yield


@contextmanager
def read_only_directory(cluster, _random):
    cluster.run(f"chmod -R a-w {SCRATCH}")
    yield
    cluster.run(f"chmod -R u+w {SCRATCH}")


@contextmanager
def slow_reader(_cluster, _random):
    """The campaign itself holds off reading."""
    yield


DISTURBANCES = [
    silent_login_host,
    silent_node,
    packet_loss,
    slurmctld_down,
    suspension,
    deleted_directory,
    read_only_directory,
    slow_reader,
]
