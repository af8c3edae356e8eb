"""Those who do not ask for the plugin cannot tell that it is there."""

import re
import subprocess
from dataclasses import replace

import pytest

from task_report import REPORT, TORCH, run, sbatch

# These differ between any two runs.
VOLATILE = re.compile(r"SLURM_.*(JOB_?ID|PORT|_PID|_TIME|SLUID|STEPMGR)")


def comparable(outcome):
    assert outcome.status == 0, outcome.stderr
    assert outcome.tasks
    return sorted(
        sorted((name, "" if VOLATILE.fullmatch(name) else value) for name, value in task.items())
        for task in outcome.tasks
    )


@pytest.mark.parametrize("required", [False, True])
def test_environment_and_affinity_are_as_without_the_plugin(cluster, plugin, required):
    def observe():
        flags = "-w n[1-2] --gpus-per-node=8"
        step = run(cluster, f"srun {flags} {REPORT}")
        job = sbatch(cluster, flags, f"{REPORT} script && srun {REPORT} step")
        return comparable(step), comparable(job), step.said + job.said

    cluster.set_plugin(replace(plugin, required=required, args="iface=fast0"))
    loaded = observe()
    cluster.set_plugin(None)
    assert loaded == observe()


def test_failed_task_does_not_end_a_plain_step(cluster):
    script = f"[ $SLURM_PROCID = 0 ] || exit 7; sleep 0.5; exec {REPORT}"
    outcome = run(cluster, f"srun -n2 sh -c '{script}'")
    assert (outcome.status, len(outcome.tasks), outcome.said) == (7, 1, [])


def test_off_beats_the_variable(cluster):
    line = f"srun --dl-framework=off -N2 --gpus-per-node=8 {REPORT}"
    outcome = run(cluster, line, env={"DLRUN_FRAMEWORK": "torch"})
    assert (len(outcome.tasks), outcome.value("RANK"), outcome.said) == (2, None, [])


def test_batch_script_is_no_rank(cluster):
    flags = "-w n[1-2] --gpus-per-node=2"
    [ours] = sbatch(cluster, f"{TORCH} {flags}", REPORT).tasks
    [plain] = sbatch(cluster, f"--ntasks-per-node=2 {flags}", REPORT).tasks
    assert [name for name in ours.keys() - plain.keys() if "SLURM_" not in name] == []
    for name in ("REPORTED_CPUS", "CUDA_VISIBLE_DEVICES", "SLURM_NTASKS", "SLURM_TASKS_PER_NODE"):
        assert ours[name] == plain[name]


def test_plugin_exports_only_spanks_symbols(plugin):
    command = ["nm", "--dynamic", "--defined-only", "--just-symbols", plugin.path]
    symbols = set(subprocess.check_output(command, text=True).split())
    hooks = {name for name in symbols if name.startswith("slurm_spank_")}
    identity = {"plugin_name", "plugin_type", "plugin_version"}
    assert "slurm_spank_init" in hooks
    assert identity <= symbols - hooks <= identity | {"spank_plugin_version"}


def test_a_job_submitted_from_one_of_ours_inherits_no_framework(cluster):
    inner = "salloc -N1 --gpus-per-node=2 srun printenv SLURM_NTASKS RANK"
    outside_the_job = "env -u SLURM_JOB_ID -u SLURM_JOBID"
    result = cluster.run(f"salloc -N1 --dl-framework=torch {outside_the_job} {inner}")
    assert result.stdout == "1\n", result.stderr


def test_the_controller_is_asked_the_same_however_many_tasks_there_are(cluster):
    def questions(request):
        cluster.run("sdiag --reset", root=True, check=True)
        cluster.run(f"srun {TORCH} {request} true", check=True)
        report = cluster.run("sdiag", check=True).stdout
        return dict(re.findall(r"(REQUEST_\w*(?:INFO|LAYOUT)\w*) .*?count:(\d+)", report))

    small, large = questions("-N2 --gpus-per-node=1"), questions("-N4 --gpus-per-node=8")
    assert "REQUEST_STEP_LAYOUT" in small
    assert small == large
