"""A failed rank ends the step and is named. A second launcher is caught."""

import pytest

from task_report import REPORT, TORCH, run

FOUR_RANKS = f"srun {TORCH} -N2 --ntasks-per-node=2"


@pytest.mark.parametrize(
    ("rank", "action", "message"),
    [
        (2, "exit 7", "rank 2 on n2 exited with code 7"),
        (0, "exit 1", "rank 0 on n1 exited with code 1"),
        (3, "kill -SEGV $$", "rank 3 on n2 was killed by SIGSEGV (signal 11)"),
        (1, "kill -KILL $$", "rank 1 on n1 was killed by SIGKILL (signal 9)"),
    ],
)
def test_failed_rank_ends_the_step(cluster, rank, action, message):
    script = f"ulimit -c 0; if [ $RANK = {rank} ]; then {action}; fi; exec sleep 1000"
    outcome = run(cluster, f"{FOUR_RANKS} sh -c '{script}'")
    assert outcome.status != 0
    assert outcome.said == [message]


def test_failure_in_a_later_component_is_named_by_its_rank_in_the_world(cluster):
    program = "sh -c '[ $RANK != 3 ] || exit 7; exec sleep 1000'"
    outcome = run(cluster, f"srun {TORCH} -w n1 -n2 {program} : -w n2 -n2 {program}")
    assert outcome.status != 0
    assert outcome.said == ["rank 3 on n2 exited with code 7"]


@pytest.mark.parametrize(
    ("flag", "env"),
    [("--kill-on-bad-exit=0", {}), ("--wait=50", {}), ("", {"SLURM_KILL_BAD_EXIT": "0"})],
)
def test_user_may_let_the_others_run_on(cluster, flag, env):
    script = f"[ $RANK != 2 ] || exit 7; sleep 0.5; exec {REPORT}"
    outcome = run(cluster, f"{FOUR_RANKS} {flag} sh -c '{script}'", env=env)
    assert (outcome.status, outcome.values("RANK")) == (7, {"0", "1", "3"})
    assert outcome.said == ["rank 2 on n2 exited with code 7"]


def test_rank_that_ends_well_leaves_the_others(cluster):
    outcome = run(cluster, f"{FOUR_RANKS} sh -c '[ $RANK = 2 ] || sleep 0.5; exec {REPORT}'")
    assert outcome.layout() == [2, 2]
    outcome.assert_said()


@pytest.mark.parametrize(
    ("program", "launcher"),
    [
        ("torchrun --nproc-per-node=8 train.py", "torchrun"),
        ("/opt/venv/bin/torchrun train.py", "torchrun"),
        ("python3 -u -m torch.distributed.run train.py", "torch.distributed.run"),
        ("bash -c 'torchrun train.py'", "torchrun"),
    ],
)
def test_second_launcher_is_caught(cluster, program, launcher):
    outcome = run(cluster, f"srun {TORCH} -N2 --gpus-per-node=8 {program}")
    outcome.assert_refused(f"{launcher} starts ranks itself", "python train.py", "framework=off")


def test_torchrun_as_an_argument_is_no_launcher(cluster):
    assert run(cluster, f"srun {TORCH} -n1 {REPORT} torchrun").layout() == [1]


def test_the_line_goes_to_the_failed_ranks_own_file(cluster):
    rank = "[ $RANK != 3 ] || exit 7; sleep 30"
    cluster.run(f"srun --dl-framework=torch -N2 --gpus-per-node=2 -o own%t.log sh -c '{rank}'")
    line = "dlrun: rank 3 on n2 exited with code 7"
    assert [line in cluster.read(f"own{task}.log") for task in range(4)] == [0, 0, 0, 1]


def test_a_cancelled_step_accuses_no_rank(cluster):
    srun = cluster.spawn(
        "exec srun --dl-framework=torch --gpus-per-node=2 sh -c 'echo; exec sleep 30'"
    )
    assert srun.stdout.readline() + srun.stdout.readline() == "\n\n"
    srun.terminate()
    stderr = srun.communicate(timeout=30)[1]
    assert ("dlrun: the step was cancelled" in stderr, "dlrun: rank" in stderr) == (True, False)
