"""A link that stays silent is given up, and a dlrun that gets no CPU is not taken for one."""

import os
import signal
import time

import pytest

from outages import cut_link
from processes import await_lines, dlrun_processes, finish, state_of, user_processes, wait_until
from sshd import start_sshd

pytestmark = pytest.mark.launcher

LONGER_THAN_ANY_LIMIT = 11


def test_a_cut_off_node_has_stopped_its_ranks_when_it_is_given_up(make_cluster):
    cluster = make_cluster(gpus=(0, 0), slurm=False)
    line = "dlrun --nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=n1 --node-timeout=3"
    line += " sh -c 'echo up; exec sleep 600'"
    jobs = [cluster.spawn(line, host) for host in ("n1", "n2")]
    for job in jobs:
        await_lines(job, 1)
    cut_link(cluster, "n2")
    cut = time.monotonic()
    status, _, stderr = finish(jobs[0])
    print(f"the job ended {time.monotonic() - cut:.1f} s after the cut")
    # With two hosts, either one's link may be at fault.
    assert (status, "n1 had no contact with n2 for 3 s" in stderr) == (125, True), stderr
    assert "sleep 600" not in user_processes(cluster).values()
    status, _, stderr = finish(jobs[1])
    assert (status, "this node's ranks were stopped" in stderr) == (125, True), stderr


def _flood_a_starved_coordinator(cluster):
    """n1's output fills the link to the coordinator. n2's agent is starved too."""
    start_sshd(cluster)
    flood = "echo up; until [ -e go ]; do sleep 0.1; done; "
    flood += "yes $(seq 100) | head -n 3000 | tee /dev/stderr"
    job = cluster.spawn(
        ["dlrun", "--hosts=n1,n2", "--nproc-per-node=8", "--node-timeout=3", "sh", "-c", flood]
    )
    await_lines(job, 16)
    network = os.readlink(cluster.outside("/", "n1").parent / "ns/net")
    starved = [p for p in dlrun_processes(cluster) if os.readlink(f"/proc/{p}/ns/net") != network]
    for pid in starved:
        os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: all(state_of(pid) == "T" for pid in starved), "dlrun to stop")
    cluster.run("touch go", check=True)
    wait_until(lambda: "persist" in cluster.run("ss -Htno", "n1").stdout, "the link to fill")
    return job, starved


def test_a_starved_dlrun_is_no_silent_link_even_if_output_piles_up(make_cluster):
    job, starved = _flood_a_starved_coordinator(make_cluster(gpus=(0, 0), slurm=False))
    time.sleep(LONGER_THAN_ANY_LIMIT)
    for pid in starved:
        os.kill(pid, signal.SIGCONT)
    stdout, stderr = job.communicate(timeout=120)
    said = [line for line in stderr.splitlines() if line.startswith("dlrun: lost")]
    assert (job.returncode, said, stdout.count("\n")) == (0, [], 16 * 3000)


def test_a_link_that_is_full_is_watched_too(make_cluster):
    cluster = make_cluster(gpus=(0, 0), slurm=False)
    _flood_a_starved_coordinator(cluster)
    ranks_here = "pgrep --ns $$ --nslist net -x tee"
    assert cluster.run(ranks_here, "n1").stdout
    cut_link(cluster, "n1")
    wait_until(lambda: not cluster.run(ranks_here, "n1").stdout, "n1 to stop its ranks")
