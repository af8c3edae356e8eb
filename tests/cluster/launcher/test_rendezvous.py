"""dlrun started node by node: who gets which ranks, who is refused, and how a job ends."""

import os
import signal

import pytest

from processes import (
    assert_nothing_left,
    await_lines,
    dlrun_processes,
    finish,
    parent_of,
    wait_until,
)
from sandbox import CHECKOUT

pytestmark = pytest.mark.launcher

SHOW = ["sh", "-c", "echo $RANK/$WORLD_SIZE $NODE_RANK $MASTER_ADDR $MASTER_PORT"]
STAY = ["sh", "-c", "setsid sleep 1000 & echo up; sleep 1000"]
SECRET = {"DLRUN_SECRET": "open sesame"}


def node(hosts, rank, *words, nnodes=2, host=None, env=SECRET, endpoint="n1:29400"):
    flags = [f"--nnodes={nnodes}", f"--node-rank={rank}", f"--rdzv-endpoint={endpoint}"]
    return hosts.spawn(["dlrun", *flags, *words], host or f"n{rank + 1}", env=env)


def shown(jobs):
    """Each job's lines, sorted and split into words."""
    results = [finish(job) for job in jobs]
    assert [status for status, _, _ in results] == [0] * len(jobs), results
    return [sorted(line.split() for line in stdout.splitlines()) for _, stdout, _ in results]


def await_listener(hosts, port=29400):
    wait_until(lambda: f":{port} " in hosts.run("ss -ltn", "n1").stdout, "the listener")


def test_uneven_nodes_start_in_any_order_and_keep_theirs(hosts):
    jobs = [
        node(hosts, rank, f"--nproc-per-node={count}", *SHOW, nnodes=3, host=host)
        for rank, count, host in [(2, 2, "n2"), (1, 1, "n2"), (0, 2, "n1")]
    ]
    lines = shown(jobs)
    assert [[line[:2] for line in job] for job in lines] == [
        [["3/5", "2"], ["4/5", "2"]],
        [["2/5", "1"]],
        [["0/5", "0"], ["1/5", "0"]],
    ]
    ((address, port),) = {tuple(line[2:]) for job in lines for line in job}
    assert (address, 20000 <= int(port) < 29400) == ("n1", True)


def test_c10d_needs_no_node_ranks(hosts):
    words = ["dlrun", "--nnodes=4", "--rdzv-backend=c10d", "--rdzv-endpoint=n2", *SHOW]
    lines = shown([hosts.spawn(words, host, env=SECRET) for host in ("n3", "n1", "n2", "n2")])
    assert [job[0][0] for job in lines[:2]] == ["3/4", "2/4"]
    assert {job[0][2] for job in lines} == {"n2"}


def test_nodes_meet_over_ipv6(hosts):
    for n in (1, 2):
        hosts.run(f"ip addr add 2001:db8::{n}/64 dev eth0 nodad", f"n{n}", root=True, check=True)
    lines = shown([node(hosts, rank, *SHOW, endpoint="[2001:db8::1]:29400") for rank in (0, 1)])
    assert {job[0][2] for job in lines} == {"2001:db8::1"}


def test_iface_moves_the_master_to_that_network(hosts):
    words = ["--iface=198.51.100.0/24", "sh", "-c", "echo $MASTER_ADDR $NCCL_SOCKET_IFNAME"]
    assert (
        shown([node(hosts, rank, *words) for rank in (0, 1)]) == [[["198.51.100.1", "=fast0"]]] * 2
    )


def test_ddp_trains_on_the_port_at_which_the_nodes_met(hosts, torch_python):
    flags = ["--nnodes=2", "--master_addr=n1", "--master_port=23456"]
    script = f"{CHECKOUT}/docs/examples/torch_ddp.py"
    jobs = [
        hosts.spawn(
            ["dlrun", *flags, f"--node_rank={n}", script],
            f"n{n + 1}",
            env={"PYTHON_EXEC": torch_python},
        )
        for n in (1, 0)
    ]
    results = [finish(job) for job in jobs]
    assert [status for status, _, _ in results] == [0, 0], results
    assert "2 ranks on 2 hosts trained" in results[1][1]
    assert [stderr.count("with no DLRUN_SECRET") for _, _, stderr in results] == [0, 1]


@pytest.mark.parametrize(
    ("rank", "words", "options", "message"),
    [
        (0, [], {}, "n1 and n3 both have --node-rank=0"),
        (1, [], {"nnodes": 3}, "n3 has --nnodes=3, but the job of n1 has --nnodes=2"),
        (1, ["--rdzv-id=b"], {}, "n3 has the job id 'b', but the job of n1 has ''"),
        (
            1,
            [],
            {"env": {"DLRUN_SECRET": "x"}},
            "192.0.2.3 and the coordinator on n1 have different",
        ),
        (1, [], {"env": {}}, "192.0.2.3 has no secret, but the coordinator on n1 has one"),
    ],
)
def test_a_stranger_is_refused_and_the_job_goes_on(hosts, rank, words, options, message):
    first = node(hosts, 0, *SHOW)
    await_listener(hosts)
    status, stdout, stderr = finish(node(hosts, rank, *words, *SHOW, host="n3", **options))
    assert (status, stdout, message in stderr) == (2, "", True), stderr
    assert shown([node(hosts, 1, *SHOW)])[0][0][0] == "1/2"
    status, _, stderr = finish(first)
    assert (status, message in stderr, "sesame" in stderr) == (0, True, False), stderr


@pytest.mark.parametrize("rank", [0, 1])
def test_a_foreign_server_is_named(hosts, rank):
    server = hosts.spawn(["python3", "-m", "http.server", "29400"], "n1")
    await_listener(hosts)
    status, _, stderr = finish(node(hosts, rank, *SHOW))
    os.killpg(server.pid, signal.SIGKILL)
    server.wait()
    assert (status, "n1:29400 is not this job's coordinator" in stderr) == (125, True), stderr


def test_a_taken_master_port_is_named_on_every_node(hosts):
    server = hosts.spawn(["python3", "-m", "http.server", "23457"], "n1")
    await_listener(hosts, 23457)
    results = [
        finish(job) for job in [node(hosts, n, "--master-port=23457", *SHOW) for n in (0, 1)]
    ]
    os.killpg(server.pid, signal.SIGKILL)
    server.wait()
    for status, _, stderr in results:
        assert (status, "port 23457 on n1 is already in use" in stderr) == (125, True), stderr


def test_strays_neither_stall_nor_join_the_job(hosts):
    first = node(hosts, 0, *SHOW)
    await_listener(hosts)
    strays = "exec 3<>/dev/tcp/n1/29400 4<>/dev/tcp/n1/29400 5<>/dev/tcp/n1/29400"
    stray = hosts.spawn(f"{strays}; printf dlr >&3; echo GET / >&4; echo up; exec sleep 1000", "n3")
    await_lines(stray, 1)
    assert [job[0][0] for job in shown([first, node(hosts, 1, *SHOW)])] == ["0/2", "1/2"]
    os.killpg(stray.pid, signal.SIGKILL)
    stray.wait()


def test_those_who_wait_say_for_whom(hosts):
    jobs = [node(hosts, n, "--rdzv-conf=join_timeout=6", *SHOW, nnodes=4) for n in (0, 2)]
    alone = node(hosts, 1, "--rdzv-conf=join_timeout=1", *SHOW, endpoint="n3:29401")
    for status, _, stderr in map(finish, jobs):
        assert status == 124
        assert "dlrun: waiting for 2 of 4 nodes: node rank 1,3\n" in stderr
    status, _, stderr = finish(alone)
    assert (status, "n2 found no coordinator at n3:29401" in stderr) == (124, True), stderr


def test_one_node_and_nodes_on_loopback_open_no_port_to_others(hosts):
    listeners = ["sh", "-c", "ss -Hltn | awk '{print $4}'"]
    assert hosts.run(["dlrun", "--nproc-per-node=2", *listeners], check=True).stdout == ""
    jobs = [node(hosts, n, *listeners, host="n1", endpoint="127.0.0.1:29400") for n in (0, 1)]
    assert shown(jobs) == [[["127.0.0.1:29400"]]] * 2


def test_a_failure_stops_all_nodes_with_its_code(hosts):
    fail = ["sh", "-c", "[ $RANK != 3 ] || exit 42; sleep 1000"]
    for status, _, stderr in map(
        finish, [node(hosts, n, "--nproc-per-node=2", *fail) for n in (0, 1)]
    ):
        assert (status, "dlrun: rank 3 on n2 exited with code 42\n" in stderr) == (42, True), stderr


@pytest.mark.parametrize("victim", range(4), ids=["front 0", "agent 0", "front 1", "agent 1"])
def test_a_killed_process_of_ours_ends_the_job_everywhere(hosts, victim):
    jobs = [node(hosts, 0, *STAY)]
    wait_until(lambda: len(dlrun_processes(hosts)) == 2, "node 0")
    jobs.append(node(hosts, 1, *STAY))
    for job in jobs:
        await_lines(job, 1)
    # The order in which two nodes' processes start is not fixed, so go by who is whose child.
    front = jobs[victim // 2].pid
    (agent,) = [pid for pid in dlrun_processes(hosts) if parent_of(pid) == front]
    os.kill([front, agent][victim % 2], signal.SIGKILL)
    assert_nothing_left(hosts)
    status, _, stderr = [finish(job) for job in jobs][1 - victim // 2]
    lost = ["the coordinator at n1:29400", "n1 (node 0)", "n2 (node 1)", "n2 (node 1)"][victim]
    assert (status, f"dlrun: lost {lost}" in stderr) == (125, True), stderr


def test_a_signal_to_any_node_stops_them_all(hosts):
    jobs = [node(hosts, n, *STAY) for n in (0, 1)]
    for job in jobs:
        await_lines(job, 1)
    os.killpg(jobs[1].pid, signal.SIGTERM)
    assert [finish(job)[0] for job in jobs] == [143, 143]
