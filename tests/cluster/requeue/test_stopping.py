"""When a job with the requeue option ends for good, or is refused at its start."""

import dataclasses

import pytest

from batch_jobs import SOON, BatchJob, launch_line

LINE = launch_line("srun", "requeue", "max-restarts=1")


def test_a_crash_loop_stops_after_three_allocations_and_says_why(preemptible):
    flags = "-N2 -t10 --comment='my run' --dl-framework=torch --dl-requeue --dl-max-restarts=1"
    job = BatchJob(preemptible, "srun true\nsrun --dl-log-dir=logs ./rank 3", flags)
    assert job.finish() == ("FAILED", 2, 123), job.text()
    last = job.text().splitlines()[-5:]
    assert "3 allocations in a row have failed with no progress" in last[-1]
    assert any("exited with code 3" in line for line in last)
    assert job.fields()["ExcNodeList"] == "(null)"
    assert "Comment=my run" in job.run(f"scontrol show job {job.id}")
    assert [len(run["attempts"]) for run in job.history()["runs"]] == [2, 2, 2]
    assert "not requeued: 3 allocations in a row" in job.run("dlrun --inspect logs")


@pytest.mark.parametrize(
    ("target", "sign"),
    [
        ("{}", "CANCELLED"),
        ("{}.0", "not requeueing job"),
        ("--signal=TERM {}", "it has ended after SIGTERM"),
        ("--signal=KILL {}.0", "its step was cancelled or killed on every node"),
    ],
)
def test_scancel_never_requeues(preemptible, target, sign):
    job = BatchJob(preemptible, f"{LINE} ./rank save", "-N2 -t60")
    job.wait_for_ranks()
    job.run("scancel " + target.format(job.id))
    state, requeues, _ = job.finish()
    assert (requeues, sign in state + job.text()) == (0, True), job.text()


@pytest.mark.parametrize("step", ["", ".0"])
def test_scancel_while_the_ranks_save_never_requeues(preemptible, step):
    job = BatchJob(preemptible, f"{LINE} --dl-save-signal=USR1{SOON} ./rank deaf", "-N2 -t1")
    job.wait_for(lambda: job.notes(0, "USR1"))
    job.run(f"scancel {job.id}{step}")
    assert job.finish()[:2] == ("FAILED" if step else "CANCELLED", 0), job.text()


@pytest.mark.parametrize(("program", "code"), [("./rank 2", 2), ("sh -c no-such-program", 127)])
def test_a_usage_error_never_requeues(preemptible, program, code):
    job = BatchJob(preemptible, f"{LINE} {program}")
    assert job.finish() == ("FAILED", 0, code), job.text()
    assert f"exit code {code} is that of a usage error" in job.messages()[-1]


def test_a_site_caps_the_requeues(preemptible):
    preemptible.set_plugin(dataclasses.replace(preemptible.config.plugin, args="requeue-limit=1"))
    job = BatchJob(preemptible, f"{LINE} --dl-save-signal=@55 ./rank save", "-N2 -t1")
    assert job.finish() == ("FAILED", 1, 124), job.text()
    assert "unfinished after the time limit, but has used up its 1 requeue" in job.messages()[-1]


@pytest.mark.parametrize(
    ("line", "flags", "message"),
    [
        (LINE, "--no-requeue", "Slurm will not requeue job"),
        ("srun dlrun --requeue", "-N2", "needs one dlrun for the whole job"),
        (f"{LINE} --dl-save-signal=@5m", "-t2", "before the end of a job that has only 120 s"),
        ("dlrun --requeue 5", "", "write --requeue=5"),
    ],
)
def test_a_batch_job_is_refused_at_its_start(preemptible, line, flags, message):
    job = BatchJob(preemptible, f"{line} ./rank 0", flags)
    assert job.finish() == ("FAILED", 0, 2), job.text()
    assert job.text().count(message) == 1, job.text()
    assert job.text("notes") == ""


@pytest.mark.parametrize(
    ("policy", "line", "message"),
    [
        ("", "dlrun --requeue", "--requeue works only in a batch job"),
        ("", LINE, "--dl-requeue works only in a batch job"),
        ("", f"salloc {LINE}", "--dl-requeue works only in a batch job"),
        ("", "dlrun --save-signal=USR1", "--save-signal goes with --requeue"),
        ("", "dlrun --requeue --save-signal=KILL", "TERM, USR1"),
        ("requeue-limit=0", LINE, "this site forbids --dl-requeue"),
        ("requeue-limit=2", f"{LINE} --dl-requeue=3", "this site allows 2 requeues"),
    ],
)
def test_a_command_is_refused(preemptible, policy, line, message):
    preemptible.set_plugin(dataclasses.replace(preemptible.config.plugin, args=policy))
    result = preemptible.run(f"{line} echo ran")
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    assert message in result.stderr
