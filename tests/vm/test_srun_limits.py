"""What the plugin leaves alone: the user's own binding, and CPUs that are not the step's."""

import pytest

from . import wiring
from .cluster import AFFINITY_ONLY
from .tasks import (
    PROBE,
    SRUN,
    assert_near_their_gpus,
    assert_share_out_whole_cores,
    launch,
    numbers,
)

WHOLE_NODE = "--gpus-per-node=4 -n4 -c4"
SLURMS_MASKS = [numbers(cpus) for cpus in ("0-3", "8-11", "4-7", "12-15")]
"""They put ranks 0 and 3 on the wrong socket."""


@pytest.mark.parametrize("srun", ["srun", f"{SRUN} --dl-bind=none"])
def test_slurms_masks_stay_unless_binding_is_asked_for(guest, srun):
    outcome = launch(guest, f"{srun} {WHOLE_NODE} {PROBE}")
    assert outcome.masks == SLURMS_MASKS
    assert {task.policy for task in outcome.tasks} == {"default"}
    assert outcome.notices == []


@pytest.mark.parametrize(
    ("binding", "masks"),
    [("map_cpu:1,2,12,15", [{1}, {2}, {12}, {15}]), ("none", [wiring.ALL_CPUS] * 4)],
)
def test_users_cpu_bind_wins(guest, binding, masks):
    assert launch(guest, f"{SRUN} {WHOLE_NODE} --cpu-bind={binding} {PROBE}").masks == masks


@pytest.mark.parametrize("flag", ["--hint=nomultithread", "--threads-per-core=1"])
def test_user_who_asks_for_one_thread_of_each_core_gets_near_ones(guest, flag):
    outcome = launch(guest, f"{SRUN} --gpus-per-node=4 -c2 {flag} {PROBE}")
    assert outcome.masks == [{8, 10}, {12, 14}, {0, 2}, {4, 6}]
    assert outcome.notices == []


def test_users_mem_bind_wins_and_cpus_are_still_near(guest):
    tasks = launch(guest, f"{SRUN} {WHOLE_NODE} --mem-bind=map_mem:0,0,1,1 {PROBE}").tasks
    assert [task.policy for task in tasks] == ["bind:0", "bind:0", "bind:1", "bind:1"]
    for task in tasks:
        assert task.cpus <= wiring.cpus_of(task.gpu.socket)


def test_users_gpu_bind_wins_and_cpus_follow_it(guest):
    tasks = launch(guest, f"{SRUN} {WHOLE_NODE} --gpu-bind=map_gpu:2,3,1,0 {PROBE}").tasks
    assert [task.minors for task in tasks] == [[2], [3], [1], [0]]
    assert_near_their_gpus(tasks, 4)
    assert_share_out_whole_cores(tasks, wiring.ALL_CPUS)


def test_auto_falls_back_with_one_notice_where_near_cores_are_anothers(guest, other_job):
    other_job("-c8")
    outcome = launch(guest, f"{SRUN} --gpus-per-node=4 -c2 {PROBE}")
    assert len(outcome.tasks) == 4
    assert_share_out_whole_cores(outcome.tasks, wiring.cpus_of(1))
    [notice] = outcome.notices
    assert "near" in notice


def test_strict_refuses_where_near_cores_are_anothers(guest, other_job):
    other_job("-c8")
    outcome = launch(guest, f"{SRUN} --dl-bind=strict --gpus-per-node=4 -c2 {PROBE}", check=False)
    assert (outcome.status, outcome.tasks) == (125, [])
    [refusal] = outcome.notices
    assert "near" in refusal
    assert "--dl-bind" in refusal


def test_ranks_are_near_with_task_affinity_alone(guest):
    outcome = launch(guest, f"{SRUN} -p {AFFINITY_ONLY} {WHOLE_NODE} {PROBE}")
    assert_near_their_gpus(outcome.tasks, 4)
    assert_share_out_whole_cores(outcome.tasks, wiring.ALL_CPUS)


def test_step_is_not_widened_with_task_affinity_alone(guest, other_job):
    """Both GPUs have idle cores beside them, and the kernel would let a rank take those."""
    other_job(f"-p {AFFINITY_ONLY} -c2")
    request = f"-p {AFFINITY_ONLY} --gpus-per-node=2 -n2 -c2 {PROBE}"
    granted = frozenset().union(*launch(guest, f"srun {request}").masks)
    assert len(granted) == 4
    assert granted & wiring.cpus_of(0)
    tasks = launch(guest, f"{SRUN} {request}").tasks
    assert [(task.cpuset, task.gpu.socket) for task in tasks] == [(wiring.ALL_CPUS, 1)] * 2
    assert_share_out_whole_cores(tasks, granted)
