"""A Slurm job outlives a node, and says where Slurm would not let it."""

import pytest

from outages import kill_node
from processes import wait_until
from task_report import REPORT, TORCH, run, salloc, sbatch

RANK = "sh -c 'echo $(hostname) $RANK/$WORLD_SIZE >> ranks; until [ -e done ]; do sleep 0.2; done'"
NO_KILL = "unless the job was submitted with --no-kill"


@pytest.mark.parametrize(
    ("flags", "launcher", "worlds"),
    [
        (f"{TORCH} --dl-spares=1", "srun", [["n1 0/2", "n2 1/2"], ["n1 0/2", "n3 1/2"]]),
        ("--no-kill", "dlrun --nnodes=2:3", [["n1 0/3", "n2 1/3", "n3 2/3"], ["n1 0/2", "n3 1/2"]]),
    ],
    ids=["a spare", "a range"],
)
def test_a_batch_job_outlives_a_node(make_cluster, flags, launcher, worlds):
    cluster = make_cluster(gpus=(1, 1, 1))
    cluster.write("job.sh", f"#!/bin/sh\n{launcher} {RANK}\necho $? > status\n")
    request = f"sbatch --output=log -N3 --gpus-per-node=1 {flags} job.sh"
    said = cluster.run(request, check=True).stderr
    assert ("adding --no-kill, which --dl-spares needs" in said) == (launcher == "srun")

    def next_world(size):
        ranks = cluster.outside("ranks")
        wait_until(lambda: ranks.exists() and ranks.read_text().count("\n") >= size, "ranks", 90)
        lines = sorted(ranks.read_text().splitlines())
        ranks.unlink()
        return lines

    assert next_world(len(worlds[0])) == worlds[0]
    kill_node(cluster, "n2")
    # As Slurm does itself after SlurmdTimeout.
    cluster.run("scontrol update NodeName=n2 State=DOWN Reason=test", root=True, check=True)
    assert next_world(len(worlds[1])) == worlds[1]
    assert cluster.run("squeue --noheader --format=%T/%N").stdout == "RUNNING/n[1,3]\n"
    cluster.run("touch done", check=True)
    status = cluster.outside("status")
    assert wait_until(lambda: status.exists() and status.read_text(), "the job's end", 90) == "0\n"
    assert "dlrun: lost n2" in cluster.read("log")


@pytest.mark.parametrize(
    ("flags", "line", "warns"),
    [
        ("", "dlrun --spares=1", True),
        ("", "dlrun --nnodes=1:2", True),
        (TORCH, "srun --dl-spares=1", True),
        (f"{TORCH} --no-kill", "srun --dl-spares=1", False),
        (f"{TORCH} --dl-spares=1", "srun", False),
    ],
)
@pytest.mark.parametrize("submit", [sbatch, salloc])
def test_a_job_that_may_lack_no_kill_is_told(cluster, submit, flags, line, warns):
    outcome = submit(cluster, f"-N2 --gpus-per-node=1 {flags}", f"{line} {REPORT}")
    assert (outcome.status, outcome.stderr.count(NO_KILL)) == (0, warns), outcome.stderr


@pytest.mark.parametrize(
    ("line", "warns"),
    [
        (f"srun {TORCH} -N2 --dl-grace=3", True),
        ("salloc -N2 dlrun --shutdown-timeout=3", True),
        ("srun -N2 dlrun --grace=3", True),
        (f"srun {TORCH} -N2 --dl-grace=2", False),
        ("salloc -N2 dlrun", False),
    ],
)
def test_a_grace_that_killwait_cuts_short_gets_one_warning(cluster, line, warns):
    outcome = run(cluster, f"{line} {REPORT}")
    warning = "dlrun: the grace is 3 s, but Slurm kills a job 2 s after"
    counts = (outcome.stderr.count(warning), outcome.stderr.count("KillWait"))
    assert (outcome.status, counts) == (0, (warns, warns)), outcome.stderr
