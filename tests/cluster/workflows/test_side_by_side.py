"""Runs that share an allocation take different GPUs, or say that they do not."""

from collections import Counter

import pytest

# Each rank names its GPU, and stays until all the job's ranks have.
RANK = """#!/bin/bash
IFS=, read -ra gpus <<<"$CUDA_VISIBLE_DEVICES"
echo "$(hostname):${gpus[LOCAL_RANK]}" >> gpus
until [ "$(wc -l < gpus)" -ge "$1" ]; do sleep 0.05; done
"""


def run_together(cluster, job, runs, ranks, in_batch=True):
    """How many ranks had each GPU, and what was said."""
    cluster.write("rank", RANK, mode=0o755)
    lines = "".join(f"{run} ./rank {ranks} &\n" for run in runs)
    cluster.write("sweep.sh", f"#!/bin/bash\nrm -f gpus\n{{\n{lines}wait\n}} 2> said\n", mode=0o755)
    if in_batch:
        cluster.run(f"sbatch {job} sweep.sh; while squeue -h | grep -q .; do sleep 0.1; done")
    else:
        cluster.run(f"salloc {job} ./sweep.sh", check=True)
    said = cluster.read("said")
    gpus = Counter(cluster.read("gpus").split())
    assert gpus.total() == ranks, said
    return gpus, said


@pytest.mark.parametrize(
    ("job", "flags", "in_batch"),
    [
        ("-N2 --gpus-per-node=4", ["--nnodes=1"] * 2, True),
        ("-N2 --gres=gpu:4", ["--nnodes=1"] * 2, False),
        ("-N2 --gpus-per-node=4", ["--nnodes=1 --nproc-per-node=2"] * 4, True),
        ("-N2 --gpus=8", ["--nnodes=1 --nproc-per-node=1"] * 8, False),
        ("-N4 --gpus-per-node=2", ["--nnodes=2"] * 2, True),
        ("-N2 --gpus-per-node=4", ["--nproc-per-node=1", "--nproc-per-node=3"], True),
        ("-N1 --gpus-per-node=8", ["--standalone --nproc-per-node=4", "--nproc-per-node=4"], True),
    ],
)
def test_each_gpu_gets_one_rank(cluster, job, flags, in_batch):
    gpus, said = run_together(cluster, job, [f"dlrun {each}" for each in flags], 8, in_batch)
    assert len(gpus) == 8, said
    assert all(gpu.partition(":")[2].isdigit() for gpu in gpus)
    assert said.count("other runs of the job have GPUs, so this one takes") == len(flags) - 1
    assert "shares GPU" not in said


def test_a_run_that_finds_no_free_gpu_says_so(cluster):
    gpus, said = run_together(cluster, "-N2 --gpus-per-node=2", ["dlrun --nnodes=1"] * 3, 6)
    assert sorted(gpus.values()) == [1, 1, 2, 2]
    assert said.count("dlrun: this run shares GPU 0-1 on n") == 1


@pytest.mark.parametrize(("lists", "sharing"), [(["0,1", "2,3"], 0), (["0,1", "1,2"], 1)])
def test_the_users_own_lists_are_kept(cluster, lists, sharing):
    runs = [f"CUDA_VISIBLE_DEVICES={each} dlrun" for each in lists]
    gpus, said = run_together(cluster, "-N1 -w n1 --gpus-per-node=4", runs, 4)
    assert gpus == Counter(f"n1:{gpu}" for each in lists for gpu in each.split(","))
    assert said.count("this run shares GPU 1 on n1") == sharing
    assert "other runs" not in said


def test_a_run_that_has_ended_holds_nothing(cluster):
    run = "dlrun --nnodes=1 --nproc-per-node=1 sh -c 'hostname; echo $CUDA_VISIBLE_DEVICES'"
    cluster.write("twice.sh", f"{run}\n{run}\n")
    result = cluster.run("salloc -N2 -w n1,n2 --gpus-per-node=2 sh twice.sh", check=True)
    assert result.stdout.split() == ["n1", "0,1"] * 2
