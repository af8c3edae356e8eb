"""Many steps, back to back and at once. --steps and --at-once give the sizes."""

import time
from contextlib import suppress

import pytest

from conftest import BUILD
from processes import assert_nothing_left, wait_until
from sandbox import Config, Sandbox
from sandbox.config import STATE
from task_report import TORCH

MODES = {"plain": "", "supervised": "--dl-grace=5"}

# The ranks of step $1 meet at the master's port, and hold it until $2 steps have met.
RANK = """
import os, socket, sys, time
step, together = sys.argv[1].encode(), int(sys.argv[2])
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    server = socket.create_server(("", master[1]))
    for _ in range(int(os.environ["WORLD_SIZE"]) - 1):
        assert server.accept()[0].recv(100) == step, "a rank of another step came"
    os.mkdir(b"met/%b-%d" % (step, master[1]))
    while len(os.listdir("met")) < together and not os.path.exists("failed"):
        time.sleep(0.2)
else:
    while (peer := socket.socket()).connect_ex(master) != 0:
        time.sleep(0.02)
    peer.sendall(step)
"""


def holdings(cluster):
    """What each host has, of all that a step could leave behind."""
    files = "find /tmp /var/tmp /dev/shm -mindepth 1; ss -Hltn"
    slurmd = f"ls /proc/$(cat {STATE}/slurmd-$(hostname).pid)/fd | wc -l; pgrep -c slurmstepd"
    return [cluster.run(files, root=True).stdout] + [
        cluster.run(f"{files}; {slurmd}", node, root=True).stdout for node in cluster.config.nodes
    ]


@pytest.fixture(scope="module")
def quiet_cluster(plugin):
    """Other tests leave files and processes on the shared one."""
    with Sandbox(Config(gpus=(2, 2), plugin=plugin, shares={"build": BUILD})) as cluster:
        yield cluster


def run_steps(cluster, mode, count, together):
    """Returns each step's port."""
    cluster.write("rank.py", RANK)
    step = f"srun --overlap {TORCH} {MODES[mode]} python3 -IS rank.py $step {together}"
    script = f"""for step in $(seq {count}); do
        {{ {step} || touch failed; }} {"&" if together > 1 else ""}
        done; wait; ! test -e failed"""
    before, started = holdings(cluster), time.monotonic()
    cluster.run("rm -rf met failed; mkdir met", check=True)
    job = ["salloc", "-N2", "--exclusive", "--gpus-per-node=2", "bash", "-c", script]
    cluster.run(job, check=True, timeout=60 + 10 * count)
    print(f"{count} {mode} steps, {together} at once: {time.monotonic() - started:.1f} s")

    idle = dict.fromkeys(cluster.config.nodes, "idle")
    wait_until(lambda: cluster.node_states() == idle, "the nodes to be idle")
    assert_nothing_left(cluster)
    with suppress(AssertionError):
        wait_until(lambda: holdings(cluster) == before, "the nodes to be as they were")
    assert holdings(cluster) == before
    ports = [path.name.partition("-")[2] for path in cluster.outside("met").iterdir()]
    assert len(ports) == count
    return ports


@pytest.mark.parametrize("mode", MODES)
def test_back_to_back(quiet_cluster, pytestconfig, mode):
    run_steps(quiet_cluster, mode, pytestconfig.getoption("steps"), together=1)


@pytest.mark.parametrize("mode", MODES)
def test_at_once(quiet_cluster, pytestconfig, mode):
    count = pytestconfig.getoption("at_once")
    assert len(set(run_steps(quiet_cluster, mode, count, together=count))) == count
