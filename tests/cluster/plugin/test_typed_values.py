"""Values as people type them mean what they meant, under srun and under dlrun."""

import json

import pytest

from sandbox import HOME
from task_report import REPORT, run, sbatch, srun


@pytest.mark.parametrize("name", ["pytorch", "Torch", "PyTorch", "'torch '"])
@pytest.mark.parametrize("command", ["srun -N1 --dl-", "dlrun --"])
def test_a_frameworks_other_spellings(cluster, command, name):
    assert run(cluster, f"{command}framework={name} {REPORT}").value("GROUP_RANK") == "0"


def test_off_in_capitals_is_off(cluster):
    assert run(cluster, f"srun -N1 {REPORT}", env={"DLRUN_FRAMEWORK": "OFF"}).value("RANK") is None


@pytest.mark.parametrize(
    ("value", "is_supervised"), [("true", True), ("Yes", True), ("false", False)]
)
def test_a_switch_in_words(cluster, value, is_supervised):
    outcome = srun(cluster, "-N1", env={"DLRUN_SUPERVISE": value})
    assert ("-" in outcome.value("TORCHELASTIC_RUN_ID")) == is_supervised


@pytest.mark.parametrize("launch", ["srun --dl-framework=torch --dl-", "dlrun --"])
def test_a_log_directory_with_a_tilde_and_a_job_pattern(cluster, launch):
    outcome = sbatch(
        cluster,
        "-N2 -J mine --chdir=/tmp --output=$HOME/job.log",
        f"cd; {launch}log-dir=~/typed/%x-%j {REPORT}",
    )
    (summary,) = cluster.outside(f"{HOME}/typed/mine-{outcome.value('SLURM_JOB_ID')}").glob(
        "*/summary.json"
    )
    assert json.loads(summary.read_text())["exit_code"] == 0


def test_a_pattern_with_no_job_is_named(cluster):
    outcome = run(cluster, f"dlrun --log-dir=typed-%j {REPORT}")
    outcome.assert_said("SLURM_JOB_ID is not set, so %j stays")
    assert cluster.outside("typed-%j").is_dir()


def test_an_option_is_not_taken_for_a_value(cluster):
    srun(cluster, "--dl-log-dir -N2").assert_refused("--dl-log-dir needs a value", "'-N2'")


def test_a_runs_logs_are_named_after_the_job_that_srun_gets(cluster):
    outcome = srun(cluster, "-N1 --dl-log-dir=named")
    (directory,) = cluster.outside("named").iterdir()
    run_id = json.loads((directory / "summary.json").read_text())["run_id"]
    assert run_id == outcome.value("TORCHELASTIC_RUN_ID")
    assert run_id.split("-")[0] == directory.name.split("-")[0] == outcome.value("SLURM_JOB_ID")


@pytest.mark.parametrize("line", ["srun --dl-framework=torch --dl-check", "dlrun --standalone"])
def test_a_switchs_value_is_not_run_as_the_program(cluster, line):
    run(cluster, f"{line} true {REPORT}").assert_refused("takes no value", "'true'")


def test_a_script_without_python_before_it(cluster):
    script = cluster.write("bare.py", "print(1)")
    run(cluster, f"srun --dl-framework=torch {script}").assert_refused("put python before it")


def test_true_itself_may_be_the_program(cluster):
    cluster.run(
        "srun --dl-framework=torch --dl-supervise true && dlrun --standalone true", check=True
    )
