"""The ranks save before the time limit or a pre-emption, and go on in the next allocation."""

import time

import pytest

from batch_jobs import SOON, BatchJob, launch_line
from recipes import assert_weights_are_those_of_an_undisturbed_run

BOTH = ["n1", "n2"]
ONE_MINUTE = "-N2 -t1"


@pytest.mark.parametrize("front_end", ["srun", "dlrun"])
def test_the_job_is_done_only_when_its_ranks_succeed_unasked(preemptible, front_end):
    line = launch_line(
        front_end, "requeue", f"save-signal={SOON}", "max-restarts=3", "log-dir=logs"
    )
    job = BatchJob(preemptible, f"echo before\n{line} ./rank save 0\necho after $?", ONE_MINUTE)
    assert job.finish() == ("COMPLETED", 1, 0), job.text()
    assert job.notes(0, "up") == job.notes(0, "TERM") == job.notes(0, "saved") == BOTH
    own = [line for line in job.text().splitlines() if line.startswith(("before", "out", "after"))]
    assert own == [
        "before",
        "output of allocation 0",
        "before",
        "output of allocation 1",
        "after 0",
    ]
    assert f"requeueing job {job.id} after the time limit (requeue 1 of 100)" in job.messages()
    assert job.run("ls").split() == ["job.sh", "logs", "notes", "out", "rank"]

    lines = [line.split("  ")[-1] for line in job.run("dlrun --inspect logs").splitlines()]
    beginnings = [
        f"job {job.id} has ended: succeeded",
        "allocation 1",
        "attempt 0: 2 ranks on n[1-2]",
        "requeued after the time limit",
        "allocation 2",
        "attempt 0: 2 ranks on n[1-2]",
        "ranks ran for ",
    ]
    assert [a[: len(b)] for a, b in zip(lines, beginnings, strict=True)] == beginnings


def test_a_limit_that_is_extended_is_followed(preemptible):
    job = BatchJob(
        preemptible,
        launch_line("srun", "requeue", f"save-signal={SOON}") + " ./rank save",
        ONE_MINUTE,
    )
    job.wait_for(job.messages)
    preemptible.run(f"scontrol update JobId={job.id} TimeLimit=10", root=True, check=True)
    time.sleep(10)
    assert (job.notes(0, "up"), job.notes(0, "TERM")) == (BOTH, [])


def test_a_limit_that_is_cut_is_followed(preemptible):
    job = BatchJob(
        preemptible,
        launch_line("srun", "requeue", f"save-signal=USR2{SOON}") + " ./rank save 0",
        "-N2 -t10",
    )
    job.wait_for_ranks()
    job.run(f"scontrol update JobId={job.id} TimeLimit=1")
    assert job.finish() == ("COMPLETED", 1, 0), job.text()
    assert job.notes(0, "USR2") == job.notes(0, "saved") == BOTH


def test_a_script_with_no_handler_goes_on_and_is_told_what_it_lost(preemptible):
    line = launch_line("srun", "requeue", f"save-signal={SOON}", "max-restarts=3")
    job = BatchJob(preemptible, f"{line} ./rank plain 0", f"{ONE_MINUTE} --open-mode=append")
    assert job.finish() == ("COMPLETED", 1, 0), job.text()
    assert job.notes(0, "up") == BOTH, "they were restarted in the allocation that was ending"
    assert "2 ranks died of it, so the work since the last checkpoint is lost" in job.text()
    assert "keeps a copy" not in job.text()


@pytest.mark.parametrize("front_end", ["srun", "dlrun"])
def test_slurms_own_signal_is_honoured(preemptible, front_end):
    line = launch_line(front_end, "requeue")
    job = BatchJob(preemptible, f"{line} ./rank save 0", "-N2 -t2", "#SBATCH --signal=USR1@60")
    job.wait_for_ranks()
    job.run(f"scancel --signal=USR1 {job.id}")  # As Slurm would, half a minute from now.
    assert job.finish() == ("COMPLETED", 1, 0), job.text()
    assert job.notes(0, "USR1") == job.notes(0, "saved") == BOTH
    assert job.notes(0, "TERM") == []


def test_the_save_signal_can_be_sent_by_hand(preemptible):
    job = BatchJob(
        preemptible, launch_line("srun", "requeue", "save-signal=USR2") + " ./rank save 0"
    )
    job.wait_for_ranks()
    job.run(f"scancel --signal=USR2 {job.id}")
    assert job.finish() == ("COMPLETED", 1, 0), job.text()
    assert f"requeueing job {job.id} after SIGUSR2" in job.text()


def test_it_outlasts_a_failing_scontrol_and_ignores_its_submitters_variables(preemptible):
    """Every other call of each kind fails."""
    flaky = 'if rm "failed-$1" 2>/dev/null; then exec /usr/bin/scontrol "$@"; fi; : >"failed-$1"'
    preemptible.write(
        "flaky/scontrol", f"#!/bin/sh\n{flaky}; echo timed out >&2; exit 1", mode=0o755
    )
    line = launch_line("srun", "requeue=1", f"save-signal={SOON}")
    inherited = "--export=ALL,SLURM_RESTART_COUNT=1,SLURM_OPEN_MODE=a"
    script = f'[ -e notes ] && act=0\nPATH=~/flaky:$PATH {line} ./rank "${{act:-save}}"'
    job = BatchJob(preemptible, script, f"-N2 -t1 {inherited}")
    assert job.finish() == ("COMPLETED", 1, 0), job.text()
    assert job.text().count("output of allocation") == 2


def test_a_script_that_requeues_by_itself_is_not_requeued_twice(preemptible):
    script = """trap '[ $RANK = 0 ] && scontrol requeue $SLURM_JOB_ID; exit 0' USR1
        touch notes
        while [ -z "$SLURM_RESTART_COUNT" ]; do sleep 0.1; done"""
    program = preemptible.write("requeues-itself", f"#!/bin/bash\n{script}\n", mode=0o755)
    line = launch_line("srun", "framework=lightning", "requeue", f"save-signal={SOON}")
    job = BatchJob(preemptible, f"{line} {program}", ONE_MINUTE)
    assert job.finish() == ("COMPLETED", 1, 0), job.text()
    assert job.text().count("sending the ranks SIGUSR1 to save") == 1


@pytest.mark.parametrize("partition", ["graceful", "main"])
def test_preemption_keeps_the_output_and_with_a_grace_time_the_ranks_save(
    preemptible, slurm_version, partition
):
    line = launch_line("srun", "requeue", "save-signal=USR1", "max-restarts=3", "log-dir=logs")
    job = BatchJob(preemptible, f"{line} ./rank save 0", f"-N2 -t10 -p {partition}")
    job.wait_for_ranks()
    job.wait_for(lambda: "output of allocation 0" in job.text(f"out.{job.id}.kept"))
    job.preempt()
    runs_once_more = partition == "graceful" and slurm_version == (24, 11)
    allocations = [1, 2, 3] if runs_once_more else [1, 2]
    assert job.finish() == ("COMPLETED", len(allocations) - 1, 0), job.text()
    assert job.notes(0, "up") == BOTH
    assert job.text().count("output of allocation") == len(allocations)
    assert [run["allocation"] for run in job.history()["runs"]] == allocations
    assert job.history()["faulty_nodes"] == []
    if partition == "graceful":
        assert job.notes(0, "saved") == job.notes(0, "USR1") == BOTH
        assert "requeued after pre-emption" in job.run("dlrun --inspect logs")


def test_each_task_of_an_array_is_requeued_by_itself(preemptible):
    line = launch_line("dlrun", "requeue", f"save-signal={SOON}")
    script = f"[ $SLURM_ARRAY_TASK_ID = 1 ] && exec sleep 12\n{line} ./rank save 0"
    job = BatchJob(preemptible, script, "-N1 -t1 --array=1-2 --open-mode=append")
    array, job.id = job.id, f"{job.id}_1"
    job.wait_for(lambda: job.notes(0, "up"))
    assert job.finish() == ("COMPLETED", 0, 0)
    job.id = f"{array}_2"
    assert job.finish() == ("COMPLETED", 1, 0), job.text()


def test_real_training_goes_through_a_preemption(preemptible, torch_python):
    """tests/frameworks has the long form."""
    assert_weights_are_those_of_an_undisturbed_run(
        preemptible, torch_python, "requeue_torch.py", "torch", limits=0
    )
