"""What a cluster does to a healthy job.

Each function is called before the job starts, and returns a context manager for the disturbance.
"""

from contextlib import contextmanager

import fuse_mount
from outages import cut_link, mend_link
from sandbox import HEAD, HOME

SCRATCH = "scratch"
"""Holds the jobs' logs and their TMPDIR."""


def _hosts(cluster):
    return [HEAD, *cluster.config.nodes]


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
    return _link(cluster, random.choice(_hosts(cluster)), random.randint(10, 50))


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


def stalled_directory(cluster, _random):
    mounts = [fuse_mount.start(cluster, f"{HOME}/{SCRATCH}", host) for host in _hosts(cluster)]

    @contextmanager
    def stall():
        for mount in mounts:
            mount.stall()
        yield
        for mount in mounts:
            mount.resume()

    return stall()


def full_directory(cluster, _random):
    mount = f"mount -t tmpfs -o size=256k,nr_inodes=100,X-mount.mkdir none {SCRATCH}"
    for host in _hosts(cluster):
        cluster.run(mount, host, root=True, check=True)

    @contextmanager
    def fill():
        script = f"cd {SCRATCH}; cat /dev/zero > full; while touch full$((++i)); do :; done"
        for host in _hosts(cluster):
            cluster.run(["bash", "-c", script], host, check=True)
        yield
        for host in _hosts(cluster):
            cluster.run(f"rm {SCRATCH}/full*", host, check=True)

    return fill()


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
    stalled_directory,
    full_directory,
    slow_reader,
]
