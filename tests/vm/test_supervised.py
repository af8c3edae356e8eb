"""Supervised runs in a Slurm job, on nodes that really bind tasks and confine devices."""

import pytest

from . import wiring
from .cluster import AFFINITY_ONLY, CONFINED
from .guest import CGROUPS
from .tasks import PROBE, SRUN, assert_near_their_gpus, assert_share_out_whole_cores, launch


@pytest.mark.parametrize(
    "line",
    [
        f"{SRUN} --dl-grace=2 --gpus-per-node=4 -c4",
        f"{SRUN} --dl-grace=2 -n4 --gpus-per-task=1 -c4",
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
    outcome = launch(guest, f"{SRUN} --dl-grace=2 {request} {PROBE}")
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


# Prints each signal. Its child stands for a data loader: it has no handler, so a signal kills it.
TRAINER = r"""
$| = 1;
my $loader = fork or exec "sleep", "900";
$SIG{$_} = sub { print "$ENV{RANK} $_[0]\n" } for qw(USR1 USR2);
print "$ENV{RANK} up\n";
select undef, undef, undef, 0.2 until -e "/tmp/saved";
print "$ENV{RANK} loader ", (waitpid($loader, 1) ? "dead" : "alive"), "\n";
kill "KILL", $loader;
"""


def warn_trainers(guest, launcher, warnings):
    """Runs two trainers. Each warning is a command, and the signal that it brings."""
    script = [
        "rm -f /tmp/saved; : > /tmp/heard",
        f"cat > /tmp/trainer <<'END'{TRAINER}END",
        "await() { until [ $(grep -c $1 /tmp/heard) -ge 2 ]; do",
        "kill -0 $! || exit; sleep 0.2; done; }",
        f"{launcher} perl /tmp/trainer >> /tmp/heard &",
        "await up; job=$(squeue --me --noheader --states=running --format=%A)",
        *(f"{command}; await {name}" for command, name in warnings),
        "sleep 2; touch /tmp/saved; wait $! && cat /tmp/heard",  # An echo would have come by now.
    ]
    lines = guest.run("\n".join(script), timeout=400, check=True).stdout.splitlines()
    return [[line[2:] for line in lines if line.startswith(rank)] for rank in "01"]


USR1 = ("scancel --signal=USR1 $job", "USR1")
USR2 = ("scancel --signal=USR2 $job", "USR2")


def test_warnings_reach_each_rank_once_and_spare_its_loaders(guest):
    heard = warn_trainers(guest, f"{SRUN} --dl-grace=2 -n2", [USR1, ("kill -USR2 $!", "USR2")])
    assert heard == [["up", "USR1", "USR2", "loader alive"]] * 2


def test_the_warning_of_a_time_limit_does_too(guest):
    launcher = "salloc --time=60 --signal=USR1@600 -n2 srun -n1 dlrun --nproc-per-node=2"
    nearly_up = ("scontrol update JobId=$job TimeLimit=10", "USR1")
    heard = warn_trainers(guest, launcher, [USR2, nearly_up])
    assert heard == [["up", "USR2", "USR1", "loader alive"]] * 2


def test_linuxproc_signals_the_loaders_itself(guest):
    heard = warn_trainers(guest, f"{SRUN} --dl-grace=2 -p {AFFINITY_ONLY} -n2", [USR1])
    assert heard == [["up", "USR1", "loader dead"]] * 2


def test_out_of_memory_is_claimed_only_on_evidence(guest):
    cgroup = f"{CGROUPS}/tight"
    guest.run(f"mkdir {cgroup}; echo 48M > {cgroup}/memory.max", root=True, check=True)
    # The second attempt dies the same death, in a cgroup that has seen a real one.
    fates = "[ $TORCHELASTIC_RESTART_COUNT = 0 ] && exec tail /dev/zero; kill -KILL $$"
    result = guest.run(f"dlrun --nproc-per-node=1 --max-restarts=1 sh -c '{fates}'", cgroup=cgroup)
    guest.run(f"rmdir {cgroup}", root=True, check=True)
    reports = [line for line in result.stderr.splitlines() if "killed by SIGKILL" in line]
    claims = [line.endswith("; its cgroup ran out of memory") for line in reports]
    assert (result.returncode, claims) == (137, [True, False]), result.stderr
