"""One task per GPU inside sbatch and salloc."""

import pytest

from task_report import REPORT, TORCH, run, salloc, sbatch

ASKING = ["asking for one task per GPU", "-n1 --dl-framework=off"]
STARTING = "starting one task per GPU"

in_both = pytest.mark.parametrize("allocate", [sbatch, salloc])


@in_both
@pytest.mark.parametrize(
    ("flags", "layout"),
    [
        ("-N2 --gpus-per-node=3", [3, 3]),
        ("-N2 --gres=gpu:a100:3", [3, 3]),
        ("--gpus-per-node=3", [3]),
        ("--gpus=12", [8, 4]),
    ],
)
def test_framework_given_to_the_job(cluster, allocate, flags, layout):
    outcome = allocate(cluster, f"{TORCH} {flags}", f"srun {REPORT}")
    outcome.assert_rank_per_gpu(layout)
    outcome.assert_said(ASKING, *([STARTING] if "--gpus=" in flags else []))


@in_both
@pytest.mark.parametrize(
    ("flags", "layout"),
    [("-N2 --gpus-per-node=3", [3, 3]), ("-N2 --gres=gpu:3", [3, 3]), ("--gpus=12", [8, 4])],
)
def test_framework_given_to_the_step(cluster, allocate, flags, layout):
    outcome = allocate(cluster, f"{flags} --cpus-per-gpu=1", f"srun {TORCH} {REPORT}")
    outcome.assert_rank_per_gpu(layout)
    outcome.assert_said(STARTING)


@in_both
@pytest.mark.parametrize(
    ("flags", "layout", "remedy"),
    [
        ("-N2 --gpus-per-node=3", [3, 3], "--ntasks-per-node=3"),
        ("--gpus=12", [8, 4], "--cpus-per-gpu=1"),
    ],
)
def test_too_few_cpus(cluster, allocate, flags, layout, remedy):
    outcome = allocate(cluster, flags, f"srun {TORCH} {REPORT}")
    outcome.assert_rank_per_gpu(layout)
    outcome.assert_said(STARTING, ["too few CPUs", f"add {remedy} to sbatch or salloc"])


@pytest.mark.parametrize("from_stdin", [False, True])
def test_framework_in_a_directive(cluster, from_stdin):
    script = f"#SBATCH {TORCH}\n#SBATCH -N2 --gpus-per-node=3\nsrun {REPORT}"
    outcome = sbatch(cluster, "", script, from_stdin=from_stdin)
    outcome.assert_rank_per_gpu([3, 3])
    outcome.assert_said(ASKING)


@in_both
def test_framework_in_a_variable(cluster, allocate):
    env = {"DLRUN_FRAMEWORK": "torch"}
    outcome = allocate(cluster, "-N2 --gpus-per-node=3", f"srun {REPORT}", env=env)
    outcome.assert_rank_per_gpu([3, 3])
    outcome.assert_said(ASKING)


def test_framework_survives_export_none(cluster):
    outcome = sbatch(cluster, f"{TORCH} --export=NONE -N2 --gpus-per-node=3", f"srun {REPORT}")
    outcome.assert_rank_per_gpu([3, 3])


def test_cpus_per_task_are_for_each_rank(cluster):
    outcome = sbatch(cluster, f"{TORCH} -N2 --gpus-per-node=3 -c4", f"srun {REPORT}")
    outcome.assert_rank_per_gpu([3, 3])
    outcome.assert_said(ASKING)
    assert outcome.value("SLURM_JOB_CPUS_PER_NODE") == "12(x2)"


def test_cpus_per_task_of_a_job_that_expected_one_task(cluster):
    outcome = sbatch(cluster, "-N2 --gpus-per-node=3 -c2", f"srun {TORCH} {REPORT}")
    outcome.assert_rank_per_gpu([3, 3])
    outcome.assert_said(STARTING, ["too few CPUs", "--ntasks-per-node=3"])


@in_both
def test_jobs_own_count_is_kept(cluster, allocate):
    flags = f"{TORCH} -N2 --gpus-per-node=4 --ntasks-per-node=2"
    outcome = allocate(cluster, flags, f"srun {REPORT}")
    assert outcome.layout() == [2, 2]
    outcome.assert_said("2 GPUs will be idle")


@in_both
def test_steps_on_part_of_a_job_whose_count_we_set(cluster, allocate):
    steps = {
        "-N1": [4],
        "-N2 -w n[2-3]": [4, 4],
        "--gpus-per-node=2": [2, 2, 2],
        "-N1 --gpus-per-node=2": [2],
    }
    script = "set -e\n" + "\n".join(f"srun {flags} {REPORT} '{flags}'" for flags in steps)
    outcome = allocate(cluster, f"{TORCH} -N3 --gpus-per-node=4", script)
    for flags, layout in steps.items():
        outcome.only(flags).assert_rank_per_gpu(layout)
    outcome.assert_said(ASKING, *[STARTING] * len(steps))


@in_both
@pytest.mark.parametrize("job", [f"{TORCH} --gpus=12", "--gpus=12 --exclusive"])
def test_smaller_gpus_steps(cluster, allocate, job):
    script = f"srun {TORCH} -N1 --gpus=3 {REPORT} 3 && srun {TORCH} --gpus=10 {REPORT} 10"
    outcome = allocate(cluster, job, script)
    outcome.only("3").assert_rank_per_gpu([3])
    ten = outcome.only("10")
    ten.assert_rank_per_gpu(ten.layout())
    assert len(ten.tasks) == 10


@in_both
@pytest.mark.parametrize(
    ("job", "helper"),
    [
        ("-N2 --gpus-per-node=3", "-n1 --dl-framework=off"),
        ("--gpus=12", "-n1 --dl-framework=off --gres=none"),
    ],
)
def test_helper_step_that_the_message_recommends(cluster, allocate, job, helper):
    outcome = allocate(cluster, f"{TORCH} {job}", f"srun {helper} {REPORT}")
    assert outcome.said[0].endswith(helper)
    assert (outcome.status, len(outcome.tasks)) == (0, 1), outcome.stderr
    assert outcome.value("RANK") is None
    outcome.assert_said(ASKING)


def test_layout_that_slurm_cannot_give_is_refused_with_a_command(cluster):
    step = f"srun {TORCH} --gpus=a100:1,v100:1 {REPORT}"
    outcome = salloc(cluster, "--gpus-per-node=4 --exclusive", step)
    outcome.assert_refused("several types of GPU", "-N1 --gpus-per-node=TYPE:COUNT PROGRAM : -N1")


def test_sallocs_interactive_step_is_no_rank(make_cluster):
    cluster = make_cluster(
        gpus=(8, 8),
        slurm_conf=[
            "LaunchParameters=use_interactive_step",
            'InteractiveStepOptions="--interactive --preserve-env /bin/bash job.sh"',
        ],
    )
    cluster.write("job.sh", f"{REPORT} shell && srun {REPORT} step")
    line = f"salloc {TORCH} -N2 --gpus-per-node=3"
    outcome = run(cluster, line)
    shell = outcome.only("shell")
    assert [(task["REPORTED_HOST"], task.get("RANK")) for task in shell.tasks] == [("n1", None)]
    outcome.only("step").assert_rank_per_gpu([3, 3])
    outcome.assert_said(ASKING)


@in_both
def test_dlrun_inherits_the_jobs_flags_unless_it_has_its_own(cluster, allocate):
    job = "--dl-framework=jax --dl-master-port=23004 -N2 --gpus-per-node=2"
    outcome = allocate(cluster, job, f"dlrun --master-port=23005 {REPORT}")
    assert len(outcome.tasks) == 4, outcome.stderr
    assert outcome.value("JAX_COORDINATOR_ADDRESS") == "n1:23005"
