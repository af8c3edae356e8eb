"""Restarts, elastic sizes, hangs, checks and the run's record, with dlrun started node by node."""

import json
import os
import signal
import subprocess
import time

import pytest

from etcd import cut_off
from processes import assert_nothing_left, await_lines, dlrun_processes, finish, wait_until

pytestmark = pytest.mark.launcher

TWO = ["dlrun", "--nproc-per-node=2"]
SECRET = {"DLRUN_SECRET": "open sesame"}
# Rank 1 fails until the attempt that the first argument names.
FLAKY = [
    "sh",
    "-c",
    """echo $RANK in $TORCHELASTIC_RESTART_COUNT of $TORCHELASTIC_MAX_RESTARTS at $MASTER_PORT
    [ $TORCHELASTIC_RESTART_COUNT = $0 ] && exit
    [ $RANK = 1 ] && { echo woe >&2; exit 3; }; sleep 1000""",
]


def start(hosts, host, *words, nnodes="2"):
    flags = [f"--nnodes={nnodes}", "--rdzv-backend=c10d", "--rdzv-endpoint=n1"]
    return hosts.spawn(["dlrun", *flags, *words], host, env=SECRET)


def record(hosts, directory):
    (run,) = hosts.outside(directory).iterdir()
    events = [json.loads(line) for line in (run / "events.jsonl").read_text().splitlines()]
    return run, json.loads((run / "summary.json").read_text()), events


def test_a_restart_has_its_own_port_and_logs(hosts):
    result = hosts.run([*TWO, "--max_restarts=5", "--log-dir=again", *FLAKY, "2"], check=True)
    lines = [line.split() for line in result.stdout.splitlines() if line.startswith("1 ")]
    assert [line[2:5] for line in lines] == [[str(n), "of", "5"] for n in range(3)]
    assert lines[0][6] != lines[1][6] != lines[2][6]
    assert "restarting on 1 node in 0.25 s (restart 2 of 5)" in result.stderr

    run, summary, events = record(hosts, "again")
    assert (run / "attempt_0/1/stderr.log").read_text() == "woe\n"
    assert (summary["version"], summary["status"], summary["restarts_used"]) == (1, "succeeded", 2)
    assert [attempt["exit_code"] for attempt in summary["attempts"]] == [3, 3, 0]
    assert summary["attempts"][0]["cause"].items() >= {"rank": 1, "host": "head"}.items()
    assert [event["event"] for event in events] == [
        "node_joined",
        *["attempt_started", "attempt_ended"] * 3,
        "job_ended",
    ]


def test_the_record_survives_our_death_and_a_second_run(hosts):
    job = hosts.spawn([*TWO, "--rdzv-id=7", "--log-dir=crash", "sh", "-c", "echo up; sleep 1000"])
    await_lines(job, 2)
    wait_until(lambda: list(hosts.outside("crash").glob("*/summary.json")), "the summary")
    os.killpg(job.pid, signal.SIGKILL)
    assert_nothing_left(hosts)
    run, summary, events = record(hosts, "crash")
    assert (summary["status"], events[-1]["event"]) == ("running", "attempt_started")
    hosts.run([*TWO, "--rdzv-id=7", "--log-dir=crash", "true"], check=True)
    assert json.loads((run / "summary.json").read_text()) == summary


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["nope.py"], 127),
        (["sh", "-c", "nope"], 127),
        (["-m", "nope"], 1),
        (["-m", "json.tool", "--nope"], 2),
    ],
)
def test_what_can_never_run_is_not_restarted(hosts, words, status):
    result = hosts.run([*TWO, "--max-restarts=3", *words])
    assert (result.returncode, "restart" in result.stderr) == (status, False), result.stderr


def test_an_elastic_job_grows_shrinks_and_lets_a_node_leave(hosts):
    words = ["--rdzv-conf=last_call_timeout=0", "sh", "-c", "echo $RANK/$WORLD_SIZE; sleep 1000"]
    jobs = [start(hosts, "n1", *words, nnodes="1:3")]
    assert await_lines(jobs[0], 1) == ["0/1\n"]
    jobs += [start(hosts, host, *words, nnodes="1:3") for host in ("n2", "n3")]
    assert [await_lines(job, 1)[0] for job in jobs] == ["0/3\n", "1/3\n", "2/3\n"]
    os.killpg(jobs[1].pid, signal.SIGKILL)
    assert [await_lines(jobs[n], 1)[0] for n in (0, 2)] == ["0/2\n", "1/2\n"]
    os.killpg(jobs[2].pid, signal.SIGTERM)
    assert (finish(jobs[2])[0], await_lines(jobs[0], 1)) == (143, ["0/1\n"])
    os.killpg(jobs[0].pid, signal.SIGTERM)
    stderr = finish(jobs[0])[2]
    for text in ("growing to 3 nodes", "lost n2", "n3 has left", "stopped by SIGTERM"):
        assert text in stderr


def test_a_job_of_fixed_size_waits_for_a_lost_node_to_return(hosts):
    words = [
        "--max-restarts=1",
        "sh",
        "-c",
        "echo up; [ $TORCHELASTIC_RESTART_COUNT = 1 ] || sleep 1000",
    ]
    first, second = start(hosts, "n1", *words), start(hosts, "n2", *words)
    await_lines(second, 1)
    os.killpg(second.pid, signal.SIGKILL)
    while "restarting once there are enough nodes" not in first.stderr.readline():
        assert first.poll() is None
    assert [finish(job)[0] for job in (start(hosts, "n3", *words), first)] == [0, 0]


HANGER = """import ctypes, os, sys, time
print(getattr(sys, "customized", None), os.environ["PYTHONPATH"].split(":", 2)[2])
if os.environ["RANK"] == "2":
    {}
time.sleep(1000)
"""


@pytest.mark.parametrize(
    ("statement", "finding"),
    [
        ("while True: ctypes.PyDLL(None).pause()", "rank 2 on head is at hang.py:4"),
        ("os.kill(os.getpid(), 19)", "rank 2 on head is stopped"),
        ("sys.exit(0)", "rank 2 on head had exited with code 0"),
    ],
    ids=["in C with the GIL", "stopped", "exited"],
)
def test_a_hang_names_the_odd_rank_out(hosts, statement, finding):
    hosts.write("site/sitecustomize.py", "import sys; sys.customized = 'mine'")
    left_by_killed_jobs = hosts.run("ls -d /tmp/dlrun-*").stdout
    script = hosts.write("hang.py", HANGER.format(statement))
    result = hosts.run(
        ["dlrun", "--nproc-per-node=3", "--hang-timeout=1", script], env={"PYTHONPATH": "site"}
    )
    assert (result.returncode, result.stdout) == (124, "mine site\n" * 3)
    assert f"dlrun: {finding}" in result.stderr
    assert "dlrun: 2 ranks are at hang.py:5" in result.stderr
    assert hosts.run("ls -d /tmp/dlrun-*").stdout == left_by_killed_jobs


def test_a_slow_start_and_a_heartbeat_are_no_hang(hosts):
    beat = (
        "sleep 4; for i in $(seq 15); do [ $RANK = 0 ] || touch $DL_HEARTBEAT_FILE; sleep 0.2; done"
    )
    assert hosts.run([*TWO, "--hang-timeout=1", "sh", "-c", beat], check=True).stderr == ""


def test_pythons_own_buffer_hides_no_output_from_the_watch(hosts):
    program = ["python3", "-c", "import time; print('up'); time.sleep(1000)"]
    job = hosts.spawn([*TWO, "--hang-timeout=1h", *program])
    assert await_lines(job, 2) == ["up\n"] * 2
    os.killpg(job.pid, signal.SIGTERM)
    assert finish(job)[0] == 143


def test_a_suspended_job_does_not_hang(hosts):
    job = hosts.spawn(
        [*TWO, "--hang-timeout=1", "sh", "-c", "echo up; read line; sleep 0.3"],
        stdin=subprocess.PIPE,
    )
    await_lines(job, 2)
    front = dlrun_processes(hosts)[0]
    os.kill(front, signal.SIGTSTP)
    time.sleep(4)
    job.stdin.write("on\non\n")
    job.stdin.flush()
    os.kill(front, signal.SIGCONT)
    assert finish(job)[::2] == (0, "")


@pytest.mark.parametrize("spares", [0, 1])
def test_a_node_that_fails_its_check_is_named_and_replaced(hosts, spares):
    check = "--check-command=[ $(hostname) != n2 ] || { echo ECC errors; exit 9; }"
    words = [
        f"--spares={spares}",
        check,
        "sh",
        "-c",
        "echo $RANK/$WORLD_SIZE $TORCHELASTIC_RESTART_COUNT",
    ]
    results = [
        finish(job) for job in [start(hosts, f"n{n}", *words, nnodes="3") for n in (1, 2, 3)]
    ]
    assert "n2 failed its check: the check command exited with code 9: ECC errors" in results[0][2]
    expected = [(0, "0/2 0\n"), (0, ""), (0, "1/2 0\n")] if spares else [(125, "")] * 3
    assert [result[:2] for result in results] == expected


def test_a_node_that_cannot_reach_the_master_fails_its_check(hosts):
    hosts.run("ip route add unreachable 198.51.100.1", "n2", root=True, check=True)
    results = [
        finish(job)
        for job in [start(hosts, host, "--check", "--iface=fast0", "true") for host in ("n1", "n2")]
    ]
    hosts.run("ip route del unreachable 198.51.100.1", "n2", root=True, check=True)
    assert results[0][0] == 125
    assert "n2 failed its check: it cannot reach the master at 198.51.100.1:" in results[0][2]


def test_a_master_that_nobody_can_reach_is_the_one_replaced(make_cluster):
    cluster = make_cluster(gpus=(0, 0, 0, 0), slurm=False)
    words = ["--check", "--spares=1", "--master-port=7000", "--log-dir=logs", "hostname"]
    with cut_off(cluster, "n1", "tcp dport 7000 iifname != lo"):
        jobs = [start(cluster, host, *words, nnodes="4") for host in cluster.config.nodes]
        results = [finish(job) for job in jobs]
    assert [result[:2] for result in results] == [(0, ""), (0, "n2\n"), (0, "n3\n"), (0, "n4\n")]
    assert "n1 failed its check: no other node can reach it at n1:7000" in results[0][2]
    events = record(cluster, "logs")[2]
    assert [event["host"] for event in events if event["event"] == "node_unfit"] == ["n1"]


def test_a_dry_run_holds_the_spares_back(hosts):
    line = "dlrun --hosts=n1:2,n2:2,n3:2 --dry-run --json --spares={} true"
    assert json.loads(hosts.run(line.format(1), check=True).stdout)["world_size"] == 4
    assert "leaves none of 3 nodes" in hosts.run(line.format(3)).stderr
