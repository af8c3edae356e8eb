"""Jobs that meet through a real etcd, and outlive their coordinator, their links and etcd."""

import json
import os
import re
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from etcd import Etcd, cut_off
from etcd_job import SECRET, Job
from processes import finish, wait_until

pytestmark = pytest.mark.launcher


@pytest.fixture(scope="module")
def etcd(_bare_hosts):
    with Etcd(_bare_hosts) as server:
        yield server


@pytest.fixture
def job(hosts, etcd, request):
    name = re.sub(r"\W", "_", request.node.name.removeprefix("test_"))
    with Job(hosts, etcd, name) as made:
        yield made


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


def test_a_lease_that_runs_out_in_a_frozen_etcd_costs_no_restart(job):
    """Unlike one that restarts, it does not give the lease its time again."""
    job.start_all(2, "--nnodes=2", conf="ttl=8s")
    job.etcd.freeze()
    try:
        time.sleep(12)
    finally:
        job.etcd.thaw()
    assert job.await_ranks(2) == (["n1", "n2"], {(2, 1)})
    assert "which had the coordinator" not in job.complete()
    assert job.stored("job")["restarts_used"] == 0


def lose_etcd_just_before_the_start(job, ttl):
    """Returns once the leader, on n1, has said that it waits. etcd is then still stopped."""
    check = f"cd {job.name}; touch checking.$(hostname); until [ -e checked ]; do sleep 0.1; done"
    flags = ("--nnodes=2", f"--check-command={check}")
    job.start("n1", *flags, conf=f"ttl={ttl}")
    wait_until(lambda: job.stored("coordinator"), "n1 to be elected")
    job.start("n2", *flags, conf=f"ttl={ttl}")
    wait_until(lambda: len(list(job.directory.glob("checking.*"))) == 2, "the checks")
    job.etcd.stop()
    (job.directory / "checked").touch()
    assert job.nodes["n1"].stderr.readline() == (
        "dlrun: the ranks start once etcd has recorded this attempt; "
        "waiting for etcd at head:2379 (Connection refused)\n"
    )


def test_an_outage_at_the_start_of_an_attempt_only_delays_it(job):
    try:
        lose_etcd_just_before_the_start(job, ttl=30)
        time.sleep(1)
        assert not (job.directory / "started").exists()
    finally:
        job.etcd.stop()
        job.etcd.start()
    assert job.await_ranks(2) == (["n1", "n2"], {(2, 0)})
    assert (job.stored("job")["starts"], job.stored("job")["ranks_may_run"]) == (1, True)
    assert job.complete() == ""


def test_an_attempt_that_etcd_never_records_starts_no_rank(job):
    try:
        lose_etcd_just_before_the_start(job, ttl=8)
        assert "it started no rank, and steps down" in job.nodes["n1"].stderr.readline()
        assert not (job.directory / "started").exists()
    finally:
        job.etcd.stop()
        job.etcd.start()
    assert job.await_ranks(2)[0] == ["n1", "n2"]
    job.complete()
    assert job.stored("job")["restarts_used"] == 0


@contextmanager
def proxy_at_2400(hosts, mishap):
    script = (Path(__file__).parents[2] / "support/servers/etcd_proxy.py").read_text()
    with hosts.spawn(["/usr/bin/python3", "-c", script, "2400", mishap]) as proxy:
        try:
            assert proxy.stdout.readline() == "ready\n"
            yield proxy
        finally:
            os.killpg(proxy.pid, signal.SIGKILL)


@pytest.mark.parametrize("mishap", ["expired-lease", "lost-answer", "late-write"])
def test_a_request_that_goes_astray_does_no_harm(job, mishap):
    with proxy_at_2400(job.hosts, mishap) as proxy:
        job.endpoint = "head:2400"
        job.start("n1", "--nnodes=2", conf="ttl=20")
        wait_until(lambda: job.stored("job").get("hosts") == ["n1"], "n1 to lead", timeout=15)
        job.start("n2", "--nnodes=2", conf="ttl=20")
        assert job.await_ranks(2) == (["n1", "n2"], {(2, 0)})
        assert job.stored("job")["starts"] == 1
        assert job.complete() == ""
        os.killpg(proxy.pid, signal.SIGTERM)
        assert proxy.stdout.read() == f"{mishap}\n"


def test_a_refusal_is_understood_in_the_form_of_etcd_3_6(hosts):
    with proxy_at_2400(hosts, "refusal-of-3.6"):
        result = hosts.run("dlrun --rdzv-backend=etcd --rdzv-endpoint=head:2400 --rdzv-id=a true")
    assert result.returncode == 125
    assert "etcd at head:2400 asks for a user and a password" in result.stderr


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
        ("--rdzv-endpoint=unix:///etcd --rdzv-id=a", 2, "with http://, https:// or no scheme"),
        ("--rdzv-endpoint=head,n1:x --rdzv-id=a", 2, "'n1:x' is not a valid endpoint"),
        ("--rdzv-endpoint=ada:word@head", 2, "dlrun: etcd's address takes no user or password;"),
        ("--rdzv-endpoint=http://head --rdzv-conf=protocol=https", 2, "protocol=https disagree"),
        ("--rdzv-endpoint=http://head --rdzv-conf=ca_cert=ca.pem", 2, "which http does not use"),
        ("--rdzv-conf=protocol=grpc", 2, "give http or https"),
        ("--rdzv-conf=key=client.key", 2, "add ssl_cert=FILE"),
        ("--rdzv-conf=password_file=word", 2, "add user=NAME"),
        ("--rdzv-conf=user=ada,password=a,password_file=b", 2, "give only one of them"),
        ("--rdzv-conf=user=ada:word", 2, "user takes a name alone; give the password with"),
        ("--rdzv-endpoint=HTTP://head --rdzv-conf=protocol=https", 2, "protocol=https disagree"),
        ("--node-timeout=0", 2, "a time from 1s"),
        ("--rdzv-conf=ttl=1", 2, "give 5 to 3600 seconds"),
        ("--rdzv-endpoint=head --rdzv-id=foreign", 2, "not written by this release of dlrun"),
        ("--rdzv-endpoint=127.0.0.1:2380 --rdzv-id=a", 2, "the client port of etcd"),
        (
            "--rdzv-endpoint=n1 --rdzv-id=a --rdzv-conf=join_timeout=0",
            124,
            "waiting for etcd at n1:2379 (Connection refused)",
        ),
        (
            "--rdzv-endpoint=n1,n2:7 --rdzv-id=a --rdzv-conf=join_timeout=0",
            124,
            "waiting for etcd at n1:2379 (Connection refused), n2:7 (Connection refused)",
        ),
    ],
)
def test_bad_input_is_explained(hosts, etcd, flags, status, message):
    if "foreign" in flags:
        etcd.put("/dlrun/foreign/job", "[1]")
    result = hosts.run(f"dlrun --rdzv-backend=etcd {flags} echo ran")
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr
