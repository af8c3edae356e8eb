"""srun hands a supervised run over to dlrun, and the user's options keep their meaning."""

import re
import signal
from dataclasses import replace

import pytest

from sandbox import HOME
from task_report import REPORT, TORCH, run, salloc, sbatch, srun
from waiting_ranks import WaitingRanks, jobs, wait_until

GRACE = "--dl-grace=2"
FOUR_RANKS = f"srun {TORCH} {GRACE} -N2 --gpus-per-node=2"


def is_supervised(outcome):
    """Whether ranks share a Slurm task."""
    return len(outcome.values("SLURM_TASK_PID")) < len(outcome.tasks)


@pytest.mark.parametrize(
    ("request_", "layout"),
    [
        ("-N2 --gpus-per-node=3", [3, 3]),
        ("-N2 --ntasks-per-node=2 --gpus-per-task=1", [2, 2]),
        ("--gpus=10", [8, 2]),
        ("-N2 --gpus-per-node=2 --export=NONE --", [2, 2]),
    ],
)
def test_a_bare_srun_gives_a_rank_per_gpu(cluster, request_, layout):
    outcome = srun(cluster, f"{GRACE} {request_}")
    outcome.assert_rank_per_gpu(layout)
    assert is_supervised(outcome)
    assert len(outcome.said) <= 1
    assert outcome.value("SLURM_JOB_NAME") == "report"
    ours = ("SLURM_DL", "DLRUN_", "_dl_dl_")
    assert not [name for name in outcome.tasks[0] if any(part in name for part in ours)]


@pytest.mark.parametrize(
    ("flags", "variable", "supervised"),
    [("--dl-supervise", "", True), ("", "1", True), ("", "0", False), ("", "", False)],
)
def test_supervision_can_be_asked_for_alone(cluster, flags, variable, supervised):
    outcome = srun(cluster, f"{flags} -N2 --gpus-per-node=2", env={"DLRUN_SUPERVISE": variable})
    outcome.assert_rank_per_gpu([2, 2])
    outcome.assert_said("starting one task per GPU")
    assert is_supervised(outcome) == supervised
    assert outcome.value("TORCHELASTIC_MAX_RESTARTS") == "0"
    assert outcome.value("DLRUN_SUPERVISE") in (None, "")


def test_an_option_of_the_job_is_inherited_and_logs_are_kept(cluster):
    script = f"srun sh -c 'echo $RANK; exec {REPORT}'"
    outcome = salloc(cluster, f"{TORCH} --dl-log-dir=kept -N2 --gpus-per-node=2", script)
    outcome.assert_rank_per_gpu([2, 2])
    assert cluster.run("cat kept/*/attempt_0/*/stdout.log").stdout.split() == list("0123")


def test_a_sites_default_applies_only_to_supervised_runs(cluster, plugin):
    cluster.set_plugin(replace(plugin, args=f"log-dir={HOME}/site"))
    assert not is_supervised(srun(cluster, "-N1 -n2"))
    assert not cluster.outside("site").exists()
    assert srun(cluster, f"{GRACE} -N2 -n3").layout() == [2, 1]
    assert len(list(cluster.outside("site").glob("*/attempt_0/*"))) == 3


def test_arguments_directory_and_exports(cluster):
    line = f"""{FOUR_RANKS} --chdir=/tmp --export=A=1 {REPORT} --label '' 'b  c'"""
    outcome = run(cluster, line, env={"B": "2"})
    got = [outcome.value(name) for name in ("REPORTED_ARGS", "PWD", "A", "B")]
    assert got == ["--label  b  c", "/tmp", "1", None]


@pytest.mark.parametrize("source", ["< input", "--input=input"])
def test_every_rank_reads_the_input(cluster, source):
    cluster.write("input", "line\n" * 300_000)
    output = cluster.run(f"{FOUR_RANKS} {source} wc -l", timeout=20, check=True).stdout
    assert output.split() == ["300000"] * 4


def test_output_files_and_labels(cluster):
    flags = "-N2 --ntasks-per-node=6 --label --output=out-%N --error=errors-%N"
    line = f"srun {TORCH} {GRACE} {flags} sh -c 'echo $RANK; echo oh >&2'"
    assert cluster.run(line, check=True).stdout == ""
    lines = sorted(cluster.read("out-n2").splitlines())
    assert lines == [f"{rank:2}: {rank}" for rank in range(6, 12)]
    assert cluster.read("errors-n1").count(": oh\n") == 6


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--input=1", "--input=1"),
        ("--input=in-%t", "--input=in-%t"),
        ("--mpi=pmi2", "--mpi=pmi2"),
        ("--pty", "--pty"),
        ("--gpus=2 --gpu-bind=closest", "--gpu-bind=closest"),
        ("--mem-bind=local", "--mem-bind=local"),
        ("--multi-prog programs", "--multi-prog"),
        (f"{REPORT} : -n1", "heterogeneous"),
        (f"{REPORT} : -n1 --dl-log-dir=late", "heterogeneous"),
    ],
)
def test_what_needs_a_task_per_rank_is_refused(cluster, flags, named):
    cluster.write("programs", f"* {REPORT}\n")
    first = "" if "late" in flags else GRACE
    srun(cluster, f"{first} -n2 {flags}").assert_refused(named, "--dl-")


@pytest.mark.parametrize(
    ("path", "said"), [("/nowhere", "does not run"), (f"{HOME}/old", "is 'dlrun 0.0.1'")]
)
def test_dlrun_must_be_of_the_plugins_release(cluster, plugin, path, said):
    cluster.write("old", "#!/bin/sh\necho dlrun 0.0.1\n", mode=0o755)
    cluster.set_plugin(replace(plugin, args=f"dlrun={path}"))
    outcome = srun(cluster, f"{GRACE} -n1")
    outcome.assert_said([path, said])
    assert (outcome.status, outcome.tasks) == (125, [])


def test_the_exit_code_is_the_failed_ranks(cluster):
    result = cluster.run(
        f"{FOUR_RANKS} sh -c '[ $RANK = 2 ] && exit 42; exec sleep 60'", timeout=20
    )
    assert result.returncode == 42
    assert "rank 2 on n2" in result.stderr
    assert "srun:" not in result.stderr


def test_a_request_that_slurm_refuses(cluster):
    outcome = srun(cluster, f"{GRACE} --partition=nowhere")
    outcome.assert_said("could not start the nodes: ")
    assert outcome.status == 125
    assert "nvalid partition" in outcome.stderr


@pytest.mark.parametrize(("ending", "heard"), [("ctrl-c", "INT"), ("scancel", "TERM")])
def test_an_ending_reaches_each_rank_once_and_frees_the_nodes(cluster, ending, heard):
    ranks = WaitingRanks(cluster, 4)
    with cluster.spawn(f"echo $$; exec {FOUR_RANKS} {ranks.program}") as job:
        pid = job.stdout.readline().strip()
        ranks.wait_for()
        cluster.run(f"kill -INT {pid}" if ending == "ctrl-c" else f"scancel {jobs(cluster)[0]}")
        assert job.wait(20) == 128 + signal.Signals[f"SIG{heard}"], job.stderr.read()
    assert ranks.each_heard(heard), ranks.heard()
    wait_until(lambda: not jobs(cluster))


@pytest.mark.parametrize("name", ["INT", "KILL"])
def test_a_queued_job_goes_with_dlrun(cluster, name):
    with cluster.spawn(f"echo $$; exec {FOUR_RANKS} --hold true") as job:
        pid = job.stdout.readline().strip()
        wait_until(lambda: jobs(cluster))
        cluster.run(f"kill -{name} {pid}", check=True)
        assert job.wait(20) != 0
    wait_until(lambda: not jobs(cluster))


@pytest.mark.parametrize(
    ("header", "launch"),
    [("--dl-framework=torch", "srun --dl-grace=90"), ("--no-requeue", "dlrun --grace=90")],
)
def test_a_job_that_has_a_warning_signal_is_not_told_to_add_one(cluster, header, launch):
    told = sbatch(cluster, header, f"{launch} {REPORT}")
    advice = re.search(r"such as (--signal=\S+)", told.stderr)[1]
    followed = sbatch(cluster, header, f"#SBATCH {advice}\n{launch} {REPORT}")
    assert (followed.layout(), "KillWait" in followed.stderr) == ([1], False)
