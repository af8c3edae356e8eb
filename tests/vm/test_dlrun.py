"""dlrun outside Slurm, as an ordinary user, with a delegated cgroup and without."""

import pytest

from sandbox import USER

from . import wiring
from .guest import CGROUPS
from .tasks import (
    OVERFILL_MIB,
    PROBE,
    assert_explained,
    assert_near_their_gpus,
    assert_share_out_whole_cores,
    assert_spilled,
    launch,
    numbers,
)

DLRUN = "dlrun --nproc-per-node=4 --no-python"
TAKE_EVERY_CPU = "taskset -c 0-15"


@pytest.fixture
def roots_cgroup(guest):
    """A cgroup that has the cpuset controller. Removing it fails if anything is left in it."""
    path = f"{CGROUPS}/session"
    guest.run(f"mkdir {path}", root=True, check=True)
    yield path
    guest.run(f"find {path} -depth -type d -delete", root=True, check=True)


@pytest.fixture
def delegated(guest, roots_cgroup):
    """The same, handed to the user as systemd's Delegate=yes does."""
    files = "cgroup.procs cgroup.subtree_control cgroup.threads"
    guest.run(f"cd {roots_cgroup} && chown {USER}: . {files}", root=True, check=True)
    return roots_cgroup


def cgroups_below(guest, cgroup):
    return guest.run(f"find {cgroup} -mindepth 1 -type d", check=True).stdout.split()


def test_each_rank_gets_a_cpuset_that_it_cannot_leave(guest, delegated):
    outcome = launch(guest, f"{DLRUN} {TAKE_EVERY_CPU} {PROBE}", cgroup=delegated)
    assert_near_their_gpus(outcome.tasks, 4)
    assert_share_out_whole_cores(outcome.tasks, wiring.ALL_CPUS)
    assert [task.cpuset for task in outcome.tasks] == outcome.masks
    assert all(f"{CGROUPS}{task.cgroup}".startswith(f"{delegated}/") for task in outcome.tasks)
    assert outcome.stderr == ""
    assert cgroups_below(guest, delegated) == []


def test_cgroups_are_gone_after_a_failure_that_leaves_children(guest, delegated):
    rank = f"{PROBE}; setsid sleep 600 & exit 7"
    outcome = launch(guest, f"{DLRUN} sh -c '{rank}'", cgroup=delegated, check=False)
    assert outcome.status == 7
    assert outcome.tasks[0].cpuset < wiring.ALL_CPUS
    assert cgroups_below(guest, delegated) == []


def test_ranks_stay_within_the_delegated_cpuset(guest, delegated):
    guest.run(f"echo 4-15 > {delegated}/cpuset.cpus", root=True, check=True)
    outcome = launch(guest, f"{DLRUN} {TAKE_EVERY_CPU} {PROBE}", cgroup=delegated)
    assert_near_their_gpus(outcome.tasks, 4)
    assert_share_out_whole_cores(outcome.tasks, numbers("4-15"))


def test_memory_spills_over_from_a_ranks_cgroup(guest, delegated):
    rank = f'[ "$RANK" != 0 ] || exec {PROBE} {OVERFILL_MIB}'
    [task] = launch(guest, f"{DLRUN} sh -c '{rank}'", cgroup=delegated).tasks
    assert task.cpuset < wiring.cpus_of(task.gpu.socket)
    assert_spilled(task)


def test_without_delegation_affinity_alone_binds_silently(guest, roots_cgroup):
    outcome = launch(guest, f"{DLRUN} {PROBE}", cgroup=roots_cgroup)
    assert_near_their_gpus(outcome.tasks, 4)
    assert_share_out_whole_cores(outcome.tasks, wiring.ALL_CPUS)
    assert {f"{CGROUPS}{task.cgroup}" for task in outcome.tasks} == {roots_cgroup}
    assert outcome.stderr == ""


def test_ranks_stay_within_dlruns_own_mask(guest):
    outcome = launch(guest, f"taskset -c 2-11 {DLRUN} {PROBE}")
    assert_near_their_gpus(outcome.tasks, 4)
    assert_share_out_whole_cores(outcome.tasks, numbers("2-11"))


@pytest.mark.parametrize("visible", ["3,0", f"{wiring.GPUS[3].uuid},{wiring.GPUS[0].uuid}"])
def test_ranks_follow_the_order_of_cuda_visible_devices(guest, visible):
    env = {"CUDA_VISIBLE_DEVICES": visible}
    tasks = launch(guest, f"dlrun --no-python {PROBE}", env=env).tasks
    assert [task.gpu for task in tasks] == [wiring.GPUS[3], wiring.GPUS[0]]
    assert_near_their_gpus(tasks, 2)


def test_explain_shows_what_the_ranks_got(guest):
    outcome = launch(guest, f"{DLRUN} --explain {PROBE}")
    assert_near_their_gpus(outcome.tasks, 4)
    assert_explained(outcome)


def test_preloaded_ranks_are_bound_as_others_are(guest, delegated):
    rank = f"python3 -c 'import os; os.system(\"{PROBE}\")'"
    outcome = launch(guest, f"{DLRUN} --preload=json {rank}", cgroup=delegated)
    assert_near_their_gpus(outcome.tasks, 4)
    assert_share_out_whole_cores(outcome.tasks, wiring.ALL_CPUS)
    assert [task.cpuset for task in outcome.tasks] == outcome.masks
    assert outcome.stderr == ""
