"""Supervised runs in a Slurm job, on nodes that really bind tasks and confine devices."""

import pytest

from . import wiring
from .cluster import AFFINITY_ONLY, CONFINED
from .tasks import PROBE, SRUN, assert_near_their_gpus, assert_share_out_whole_cores, launch


@pytest.mark.parametrize(
    "line",
    [
        f"{SRUN} --dl-grace=5 --gpus-per-node=4 -c4",
        f"{SRUN} --dl-grace=5 -n4 --gpus-per-task=1 -c4",
        f"salloc -w {CONFINED} -n4 --gpus-per-task=1 -c4 env SLURM_CPU_BIND=map_cpu:0 dlrun",
    ],
)
def test_one_agent_shares_out_all_that_the_job_has(guest, line):
    outcome = launch(guest, f"{line} {PROBE}")
    assert_near_their_gpus(outcome.tasks, 4)
    assert_share_out_whole_cores(outcome.tasks, wiring.ALL_CPUS)


def test_an_agent_takes_only_the_steps_cpus_where_no_cgroup_confines_it(guest):
    request = f"-p {AFFINITY_ONLY} -n2 -c4"
    granted = launch(guest, f"srun {request} {PROBE}").masks
    outcome = launch(guest, f"{SRUN} --dl-grace=5 {request} {PROBE}")
    assert_share_out_whole_cores(outcome.tasks, granted[0] | granted[1])


def test_ranks_in_tasks_of_their_own_keep_slurms_binding(guest):
    plain = launch(guest, f"srun -n2 -c4 --gpus-per-task=1 {PROBE}")
    outcome = launch(guest, f"srun -n2 -c4 --gpus-per-task=1 dlrun {PROBE}")
    assert outcome.masks == plain.masks
    assert len({task.gpu for task in outcome.tasks}) == 2


def test_a_signal_that_slurm_gives_only_to_tasks_reaches_each_rank_once(guest):
    rank = 'trap "echo TERM" TERM; touch /tmp/up.$RANK; sleep 60 & wait; sleep 1'
    script = f"""
        {SRUN} --dl-grace=9 -n2 sh -c '{rank}' &
        until [ -e /tmp/up.0 -a -e /tmp/up.1 ]; do sleep 0.1; done
        scancel --me; wait $!
    """
    result = guest.run(script)
    assert (result.returncode, result.stdout.split()) == (143, ["TERM", "TERM"]), result.stderr
