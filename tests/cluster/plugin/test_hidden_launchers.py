"""A launcher inside every rank is stopped, wherever it hides. One in a single rank runs."""

import pytest

from task_report import REPORT, TORCH, run, salloc

FOUR_RANKS = "-N2 --gpus-per-node=2"
every_launch = pytest.mark.parametrize(
    "launch", [f"srun {TORCH}", f"srun {TORCH} --dl-supervise", "dlrun"]
)


def in_job(cluster, launch, script, **options):
    cluster.write("hides.sh", f"#!/bin/bash\n{script}\n", mode=0o755)
    return salloc(cluster, f"{FOUR_RANKS} --cpus-per-gpu=1", f"{launch} ./hides.sh", **options)


@every_launch
def test_a_script_that_runs_a_launcher_is_refused_before_it_starts(cluster, launch):
    outcome = in_job(
        cluster, launch, f"{REPORT}\ncd . && numactl -l torchrun \\\n  --standalone x.py"
    )
    assert (outcome.status, outcome.tasks) == (2, []), outcome.stderr
    assert "torchrun in ./hides.sh starts ranks itself" in outcome.stderr


def test_the_refusals_advice_works(cluster):
    script = cluster.write("hides.sh", f"#!/bin/sh\ndlrun {REPORT}\n", mode=0o755)
    refused = run(cluster, f"srun {TORCH} {FOUR_RANKS} {script}")
    advice = refused.said[-1].split("and give ")[1]
    run(cluster, f"srun {advice} {FOUR_RANKS} {script}").assert_rank_per_gpu([2, 2])


@every_launch
def test_dlrun_behind_a_variable_stops_the_job(cluster, launch):
    outcome = in_job(cluster, launch, "L=dlrun; $L --standalone sleep 5")
    assert outcome.status != 0
    assert "dlrun: this process is one of several ranks already" in outcome.stderr
    meant = in_job(cluster, launch, "unset PET_LOCAL_RANKS_FILTER; L=dlrun; $L sleep 0.3")
    assert meant.status == 0, meant.stderr


def test_the_real_torchrun_behind_a_variable_stops_the_job(cluster, torch_python):
    script = f'L="{torch_python} -m torch.distributed.run"; $L --standalone --no-python sleep 60'
    outcome = in_job(cluster, f"srun {TORCH} -N1 -n2", script, timeout=120)
    assert outcome.status != 0
    assert "unset PET_LOCAL_RANKS_FILTER" in outcome.stderr
    assert "dlrun: this process is one of several ranks already" in outcome.stderr


@pytest.mark.parametrize(
    "script",
    [
        f'if [ "$RANK" = 0 ]; then dlrun --nproc-per-node=1 {REPORT}; fi',
        f'[ "$RANK" != 1 ] || dlrun --nproc-per-node=1 {REPORT}',
    ],
)
def test_one_rank_may_launch(cluster, script):
    assert in_job(cluster, f"srun {TORCH}", script).layout() == [1]


def test_one_launcher_on_each_node_runs_and_no_gpu_is_called_idle(cluster):
    script = cluster.write("hides.sh", f"#!/bin/sh\ndlrun {REPORT}\n", mode=0o755)
    outcome = run(cluster, f"srun {TORCH} {FOUR_RANKS} --ntasks-per-node=1 {script}")
    assert (len(outcome.tasks), "idle" in outcome.stderr) == (4, False)
    assert "only its own flags can join the nodes" in outcome.said[0]


def test_a_job_with_the_framework_is_told_to_drop_it_for_a_launcher(cluster):
    line = f"srun dlrun {REPORT}"
    refused = salloc(cluster, f"{TORCH} {FOUR_RANKS}", line)
    assert "take --dl-framework out of the job's options" in refused.said[-1]
    salloc(cluster, FOUR_RANKS, line).assert_rank_per_gpu([2, 2])
