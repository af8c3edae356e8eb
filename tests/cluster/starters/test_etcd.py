"""Jobs that meet through a real etcd, and outlive their coordinator, their links and etcd."""

import json
import os
import signal
import time
from contextlib import suppress

import pytest

from etcd import Etcd, cut_off
from processes import finish, wait_until

pytestmark = pytest.mark.launcher

SECRET = "open sesame"
TTL = 5

# A rank holds a shared lock for as long as it lives. Those of a later attempt, which take turns,
# can lock the files of all earlier ones only if none of their ranks is left.
RANK = """
exec 9>>lock.$MASTER_ADDR.$MASTER_PORT; flock -s 9
for lock in lock.*; do
    [ $lock = lock.$MASTER_ADDR.$MASTER_PORT ] && continue
    flock turn flock -n $lock true || echo $lock >>two_worlds
done
echo $(hostname) $RANK/$WORLD_SIZE $TORCHELASTIC_RESTART_COUNT >>started
until [ -e done ]; do sleep 0.2; done
"""


@pytest.fixture(scope="module")
def etcd(_bare_hosts):
    with Etcd(_bare_hosts) as server:
        yield server


class Job:
    def __init__(self, hosts, etcd, name):
        self.hosts, self.etcd, self.name = hosts, etcd, name
        self.nodes = {}
        hosts.run(["mkdir", name], check=True)
        self.directory = hosts.outside(name)

    def start(self, host, *flags, conf="", secret=SECRET):
        words = [
            *("dlrun", "--rdzv-backend=etcd", "--rdzv-endpoint=head", f"--rdzv-id={self.name}"),
            *(f"--rdzv-conf=ttl={TTL},join_timeout=40,{conf}".rstrip(","), *flags),
        ]
        script = ["sh", "-c", f"cd {self.name}; {RANK}"]
        self.nodes[host] = self.hosts.spawn([*words, *script], host, env={"DLRUN_SECRET": secret})

    def start_all(self, count, *flags, seats=None, conf=""):
        """With the coordinator on n1. Returns once the ranks run."""
        self.start("n1", *flags, conf=conf)
        wait_until(lambda: self.stored("coordinator"), "n1 to be elected")
        for number in range(2, count + 1):
            self.start(f"n{number}", *flags, conf=conf)
        self.await_ranks(seats or count)

    def stored(self, key):
        return json.loads(self.etcd.contents().get(f"/dlrun/{self.name}/{key}", "{}"))

    def await_ranks(self, count):
        """The hosts, and the set of world sizes and restart counts, of the next ranks to start."""
        started = self.directory / "started"
        wait_until(lambda: started.exists() and started.read_text().count("\n") >= count, "ranks")
        lines = [line.split() for line in started.read_text().splitlines()]
        started.unlink()
        worlds = {(int(place.split("/")[1]), int(restarts)) for _, place, restarts in lines}
        return sorted(host for host, _, _ in lines), worlds

    def kill(self, host):
        node = self.nodes.pop(host)
        os.killpg(node.pid, signal.SIGKILL)
        node.communicate()

    def signal(self, host, number):
        """To the front alone, and not to what entered the sandbox for it."""
        pid = self.nodes[host].pid
        while open_proc(pid, "comm") != "dlrun":
            pid = int(open_proc(pid, f"task/{pid}/children"))
        os.kill(pid, number)

    def complete(self):
        """Lets the ranks succeed, and returns all that the nodes said."""
        (self.directory / "done").touch()
        results = [finish(self.nodes.pop(host)) for host in list(self.nodes)]
        assert {status for status, _, _ in results} == {0}, results
        assert not (self.directory / "two_worlds").exists()
        return "".join(stderr for _, _, stderr in results)


def open_proc(pid, name):
    with open(f"/proc/{pid}/{name}") as file:
        return file.read().strip()


@pytest.fixture
def job(hosts, etcd, request):
    made = Job(hosts, etcd, request.node.name.removeprefix("test_"))
    yield made
    for host in list(made.nodes):
        with suppress(ProcessLookupError):
            made.kill(host)


def test_a_late_node_runs_nothing_but_a_new_run_does(job):
    job.start_all(2, "--nnodes=1:2")
    assert SECRET not in str(job.etcd.contents())
    assert job.complete() == ""
    first_run = job.stored("job")["run_name"]

    job.start("n3", "--nnodes=1:2", conf="last_call_timeout=0")
    assert "ended before n3 came; to run it again, give a new --rdzv-id" in job.complete()
    assert not (job.directory / "started").exists()

    for host in ("n3", "n2"):
        job.start(host, "--nnodes=1:2", "--rdzv-backend=etcd-v2")
    assert job.await_ranks(2) == (["n2", "n3"], {(2, 0)})
    job.complete()
    assert job.stored("job")["run_name"] != first_run


def test_a_cut_off_coordinator_stops_its_ranks_and_later_learns_the_verdict(job):
    job.start_all(3, "--nnodes=1:3", f"--log-dir={job.name}/logs")
    with cut_off(job.hosts, "n1"):
        assert job.await_ranks(2) == (["n2", "n3"], {(2, 1)})
        first = job.nodes.pop("n1")
        assert "takes over as coordinator from n1\n" in job.complete()
    status, _, stderr = finish(first)
    assert (status, "n1 could not renew its lease with etcd at head:2379" in stderr) == (0, True)
    assert not (job.directory / "started").exists()
    (summary,) = (
        json.loads(path.read_text()) for path in job.directory.glob("logs/*/summary.json")
    )
    assert [attempt["world_size"] for attempt in summary["attempts"]] == [3, 2]
    assert (summary["status"], summary["restarts_used"]) == ("succeeded", 0)


def test_a_spare_replaces_a_frozen_coordinator(job):
    job.start_all(3, "--nnodes=3", "--spares=1", seats=2)
    job.signal("n1", signal.SIGSTOP)
    assert job.await_ranks(2) == (["n2", "n3"], {(2, 1)})
    job.signal("n1", signal.SIGCONT)
    wait_until(lambda: "n1" in job.stored("job")["hosts"], "n1 to come back as the spare")
    job.complete()


def test_the_coordinator_of_a_fixed_size_costs_a_restart(job):
    flags = ("--nnodes=2", "--max-restarts=1")
    job.start_all(2, *flags)
    job.kill("n1")
    job.start("n3", *flags)
    assert job.await_ranks(2) == (["n2", "n3"], {(2, 1)})
    wait_until(lambda: job.stored("job")["ranks_may_run"], "the start to be stored")
    assert job.stored("job")["restarts_used"] == 1
    job.kill("n2")
    status, _, stderr = finish(job.nodes.pop("n3"))
    assert status == 125
    assert stderr.endswith(
        "lost n2, which had the coordinator, and no restart is left (--max-restarts=1)\n"
    )


def test_a_signalled_coordinator_hands_over(job):
    job.start_all(2, "--nnodes=1:2", conf="ttl=60,last_call_timeout=5")
    job.signal("n1", signal.SIGTERM)
    status, _, stderr = finish(job.nodes.pop("n1"))
    assert (status, "stopped by SIGTERM; the other nodes may go on" in stderr) == (143, True)
    assert job.await_ranks(1) == (["n2"], {(1, 1)})  # Long before the lease would have run out.
    job.complete()


def test_ranks_run_on_through_a_quick_restart_of_etcd(job):
    job.start_all(2, "--nnodes=2", conf="ttl=20")
    job.etcd.stop()
    time.sleep(1.5)  # Longer than the pause between two renewals.
    job.etcd.start()
    assert job.complete() == ""
    assert (job.stored("job")["starts"], job.stored("job")["exit_code"]) == (1, 0)


def test_a_long_outage_of_etcd_costs_no_restart(job):
    job.start_all(2, "--nnodes=2")
    job.etcd.stop()
    try:
        assert "steps down as coordinator" in job.nodes["n1"].stderr.readline()
    finally:
        job.etcd.start()
    assert job.await_ranks(2) == (["n1", "n2"], {(2, 1)})
    job.complete()


def test_a_node_must_prove_the_secret(job):
    job.start("n1", "--nnodes=2", conf="etcd_prefix=/team/")
    wait_until(lambda: f"/team/{job.name}/coordinator" in job.etcd.contents(), "the election")
    job.start("n2", "--nnodes=2", conf="etcd_prefix=/team", secret="wrong")
    status, _, stderr = finish(job.nodes.pop("n2"))
    assert (status, "have different secrets" in stderr) == (2, True), stderr


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--rdzv-id=a", 2, "give --rdzv-endpoint=HOST[:PORT]"),
        ("--rdzv-endpoint=head", 2, "the same --rdzv-id"),
        ("--rdzv-endpoint=head,n1 --rdzv-id=a", 2, "takes one address of etcd"),
        ("--rdzv-conf=protocol=https", 2, "protocol asks for TLS"),
        ("--rdzv-conf=ca_cert=ca.pem", 2, "ca_cert asks for TLS"),
        ("--rdzv-conf=ttl=1", 2, "give 5 to 3600 seconds"),
        ("--rdzv-endpoint=head --rdzv-id=foreign", 2, "not written by this release of dlrun"),
        ("--rdzv-endpoint=127.0.0.1:2380 --rdzv-id=a", 2, "the plain HTTP port of etcd"),
        (
            "--rdzv-endpoint=n1 --rdzv-id=a --rdzv-conf=join_timeout=0",
            124,
            "waiting for etcd at n1:2379 (Connection refused)",
        ),
    ],
)
def test_bad_input_is_explained(hosts, etcd, flags, status, message):
    if "foreign" in flags:
        etcd.put("/dlrun/foreign/job", "[1]")
    result = hosts.run(f"dlrun --rdzv-backend=etcd {flags} echo ran")
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr
