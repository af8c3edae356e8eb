"""Connections that are not the job's own neither stall it nor join it."""

import json
import os
import signal
from contextlib import contextmanager

import pytest

from processes import await_lines, finish, wait_until
from sandbox import CHECKOUT

pytestmark = pytest.mark.launcher

SECRET = {"DLRUN_SECRET": "open sesame"}

PRELUDE = f"""
import socket, struct, sys, time
sys.path.insert(0, "{CHECKOUT}/tests/support")
from frames import frame, greeting, message
GREETING = greeting()
def call(port=29400): return socket.create_connection(("n1", port))
def stay(): print("up", flush=True); time.sleep(1000)
"""

# Each of these must be hung up on: a request to join with no proof, a false proof, a frame that is
# too large, and one nested too deeply.
INTRUDER = r"""
hello = message("hello", framework="torch", min_agents=2, max_agents=2, index=1, host="n3")
proof = message("proof", mac=bytes(32))
for words in (hello, GREETING + hello, GREETING + proof + hello, GREETING[:8] + b"\x01\0\0\0",
              frame(b"\x91" * 1000)):
    peer = call()
    peer.sendall(words)
    assert b"\xa3mac" not in peer.makefile("rb").read(), "it gave us its proof"
stay()
"""

CROWD = """
peers = [call() for _ in range(150)]
for number, peer in enumerate(peers):
    try: peer.sendall(GREETING[:number % (len(GREETING) + 1)])
    except OSError: pass
stay()
"""


@contextmanager
def stranger(hosts, program, host="n3"):
    process = hosts.spawn(["python3", "-c", PRELUDE + program], host)
    try:
        yield process
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def node(hosts, rank, flags=""):
    line = f"dlrun --nnodes=2 --node-rank={rank} --rdzv-endpoint=n1:29400 {flags} hostname"
    return hosts.spawn(f"ulimit -n 64; exec {line}", f"n{rank + 1}", env=SECRET)


@pytest.mark.parametrize("name", ["intruder", "crowd"])
def test_the_job_runs_and_keeps_its_record(hosts, name):
    """The crowd is larger than the coordinator's limit of open files."""
    first = node(hosts, 0, f"--log-dir={name}")
    wait_until(lambda: ":29400 " in hosts.run("ss -ltn", "n1").stdout, "the listener")
    with stranger(hosts, {"intruder": INTRUDER, "crowd": CROWD}[name]) as process:
        await_lines(process, 1)
        results = [finish(job) for job in (node(hosts, 1), first)]
    assert [result[:2] for result in results] == [(0, "n2\n"), (0, "n1\n")], results
    [events] = hosts.outside(name).glob("*/events.jsonl")
    assert [
        (event["event"], event.get("host"))
        for event in map(json.loads, events.read_text().splitlines())
    ] == [
        ("node_joined", "n1"),
        ("node_joined", "n2"),
        ("attempt_started", None),
        ("attempt_ended", None),
        ("job_ended", None),
    ], results


def test_a_server_that_greets_and_falls_silent_is_given_up(hosts):
    server = 'peer = socket.create_server(("", 29400)).accept()[0]; peer.sendall(GREETING); stay()'
    with stranger(hosts, server, "n1"):
        status, _, stderr = finish(node(hosts, 1, "--rdzv-conf=join_timeout=5"))
    assert (status, "n1:29400 did not prove this job's secret in time" in stderr) == (124, True)
