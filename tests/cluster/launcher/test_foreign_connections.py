"""Connections that are not the job's own neither stall it nor join it."""

import json
import os
import signal
from contextlib import contextmanager

import pytest

from processes import await_lines, finish, wait_until

pytestmark = pytest.mark.launcher

SECRET = {"DLRUN_SECRET": "open sesame"}

PRELUDE = r"""
import socket, struct, sys, time
def frame(payload): return b"dlrun\n\x01\n" + struct.pack("!I", len(payload)) + payload
GREETING = frame(b"\x93\x00\x00\x81\xa5nonce\xa1a")
def call(port=29400): return socket.create_connection(("n1", port))
def stay(): print("up", flush=True); time.sleep(1000)
"""

# Each of these must be hung up on: a request to join with no proof, a false proof, a frame that is
# too large, and one nested too deeply.
INTRUDER = r"""
hello = frame(
    b"\x93\x00\x02\x89\xa6job_id\xa0\xa9framework\xa5torch\xaamin_agents\x02\xaamax_agents\x02"
    b"\xa5index\x01\xa8one_rank\xc2\xaarank_count\x01\xa4host\xa2n3\xa7address\xa0")
proof = frame(b"\x93\x00\x01\x81\xa3mac\xd9\x20" + bytes(32))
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
