"""Where the plugin puts ranks on a node whose cgroups confine cores and devices."""

import pytest

from . import wiring
from .tasks import (
    OVERFILL_MIB,
    PROBE,
    SRUN,
    assert_explained,
    assert_near_their_gpus,
    assert_share_out,
    assert_share_out_whole_cores,
    assert_spilled,
    launch,
    numbers,
)


@pytest.mark.parametrize("flags", ["-c4", "--cpus-per-gpu=4", "-c4 --dl-bind=strict"])
def test_ranks_share_the_node_beside_their_gpus(guest, flags):
    outcome = launch(guest, f"{SRUN} --gpus-per-node=4 {flags} {PROBE}")
    assert_near_their_gpus(outcome.tasks, 4)
    assert_share_out_whole_cores(outcome.tasks, wiring.ALL_CPUS)
    assert [len(mask) for mask in outcome.masks] == [4, 4, 4, 4]
    for rank, task in enumerate(outcome.tasks):
        assert task.visible_gpus == list(wiring.GPUS)
        assert f"/task_{rank}" in task.cgroup, "the rank has left Slurm's cgroup"
    assert outcome.notices == []


def test_ranks_with_one_cpu_each_are_near_and_told_how_to_get_more(guest):
    outcome = launch(guest, f"{SRUN} --gpus-per-node=4 {PROBE}")
    assert_near_their_gpus(outcome.tasks, 4)
    assert [len(mask) for mask in outcome.masks] == [1, 1, 1, 1]
    assert_share_out(outcome.tasks, outcome.tasks[0].cpuset)
    [notice] = outcome.notices
    assert "--cpus-per-" in notice


def test_ranks_are_near_while_another_job_holds_cores(guest, other_job):
    other_job("-c4")
    outcome = launch(guest, f"{SRUN} --gpus-per-node=4 -c3 {PROBE}")
    assert_near_their_gpus(outcome.tasks, 4)
    assert_share_out_whole_cores(outcome.tasks, numbers("4-15"))


@pytest.mark.parametrize("gpus", ["--gpus-per-node=2", "-n2 --gpus-per-task=1"])
def test_ranks_are_near_while_another_job_holds_gpus(guest, other_job, gpus):
    """Slurm calls the remaining two 0 and 1, and their minors run against their PCI order."""
    other_job("--gres=gpu:2 -c4")
    outcome = launch(guest, f"{SRUN} {gpus} -c6 {PROBE}")
    assert {minor for task in outcome.tasks for minor in task.minors} == {2, 3}
    assert_near_their_gpus(outcome.tasks, 2)
    assert_share_out_whole_cores(outcome.tasks, numbers("4-15"))


def test_task_that_may_open_one_gpu_is_near_that_one(guest):
    outcome = launch(guest, f"{SRUN} -n4 --gpus-per-task=1 -c4 {PROBE}")
    assert [task.minors for task in outcome.tasks] == [[0], [1], [2], [3]]
    assert_near_their_gpus(outcome.tasks, 4)
    assert_share_out_whole_cores(outcome.tasks, wiring.ALL_CPUS)
    [notice] = outcome.notices
    assert "from GPU to GPU" in notice

    # The remedy depends on the Slurm release. Taking it must work.
    outcome = launch(guest, f"{SRUN} -n4 --gpus-per-task=1 -c4 {notice.split()[-1]} {PROBE}")
    assert [task.minors for task in outcome.tasks] == [[0, 1, 2, 3]] * 4
    assert_near_their_gpus(outcome.tasks, 4)
    assert outcome.notices == []


def test_step_without_gpus_in_a_job_with_some_is_spread_over_the_sockets(guest):
    step = f"{SRUN} --dl-bind=strict --gres=none -n4 -c4 {PROBE}"
    outcome = launch(guest, f"salloc --quiet --gres=gpu:4 -n4 -c4 {step}")
    assert [task.minors for task in outcome.tasks] == [[]] * 4
    assert outcome.masks == [numbers(cpus) for cpus in ("0-3", "4-7", "8-11", "12-15")]
    assert outcome.notices == []


def test_rank_that_sees_only_its_own_gpu_is_near_it(guest):
    outcome = launch(guest, f"{SRUN} --dl-gpu-visibility=own --gpus-per-node=4 -c4 {PROBE}")
    assert [task.visible_gpus for task in outcome.tasks] == [[gpu] for gpu in wiring.GPUS]
    assert [task.env["DL_LOCAL_INDEX"] for task in outcome.tasks] == ["0", "1", "2", "3"]
    assert_near_their_gpus(outcome.tasks, 4)


def test_memory_spills_over_from_a_full_node(guest):
    rank = f'[ "$RANK" != 0 ] || exec {PROBE} {OVERFILL_MIB}'
    [task] = launch(guest, f"{SRUN} --gpus-per-node=4 -c4 sh -c '{rank}'").tasks
    assert_spilled(task)


def test_explain_shows_what_the_ranks_got(guest):
    outcome = launch(guest, f"{SRUN} --dl-explain --gpus-per-node=4 -c4 {PROBE}")
    assert_near_their_gpus(outcome.tasks, 4)
    assert_explained(outcome)
