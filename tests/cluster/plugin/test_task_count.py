"""One task per GPU on a bare srun, unless the user gave a count."""

import pytest

from task_report import REPORT, TORCH, run, srun


def test_headline_command_starts_32_ranks(cluster):
    outcome = srun(cluster, "-N4 --gpus-per-node=8")
    outcome.assert_rank_per_gpu([8, 8, 8, 8])
    assert outcome.said == ["starting one task per GPU (--ntasks-per-node=8)"]
    assert outcome.value("MASTER_ADDR") == "n1"


@pytest.mark.parametrize(
    ("flags", "layout"),
    [
        ("-N2 --gpus-per-node 3", [3, 3]),
        ("-N2 --gpus-per-node=a100:3", [3, 3]),
        ("--nodes 2 --gpus-per-n=3", [3, 3]),
        ("-N2 --gres=gpu:3", [3, 3]),
        ("-N2 --gres gpu:a100:3", [3, 3]),
        ("-N2 --gres=gpu", [1, 1]),
        ("-N2 --gres=gpu:a100", [1, 1]),
        ("-w n[2-3] --gpus-per-node=2", [2, 2]),
        ("-N2 --gpus-per-node=3 -c2", [3, 3]),
        ("--gpus-per-node=3", [3]),
        ("--gres=gpu:3 -c2", [3]),
        ("--gpus-per-node=3 --exclude=n1", [3]),
        ("--gpus-per-node=3 --gpus=3", [3]),
        ("--gpus=3", [3]),
        ("-G a100:3", [3]),
        ("-uG3", [3]),
        ("--gpus=12", [8, 4]),
        ("-N2 --gpus=16", [8, 8]),
        ("--gpus=6 --gpus-per-node=3", [3, 3]),
    ],
)
def test_every_spelling_of_a_gpu_request(cluster, flags, layout):
    outcome = srun(cluster, flags)
    outcome.assert_rank_per_gpu(layout)
    outcome.assert_said("starting one task per GPU (--ntasks")


def test_gpus_spread_over_given_nodes(cluster):
    outcome = srun(cluster, "-N3 --gpus=12")
    outcome.assert_rank_per_gpu(outcome.layout())
    assert (len(outcome.layout()), len(outcome.tasks)) == (3, 12)
    outcome.assert_said("one task per GPU")


def test_request_and_framework_from_variables(cluster):
    env = {"DLRUN_FRAMEWORK": "torch", "SLURM_GPUS_PER_NODE": "3"}
    outcome = run(cluster, f"srun -N2 {REPORT}", env=env)
    outcome.assert_rank_per_gpu([3, 3])
    outcome.assert_said("one task per GPU (--ntasks-per-node=3)")


@pytest.mark.parametrize(
    ("flags", "layout", "messages"),
    [
        ("-N2 --gpus-per-node=2 --ntasks-per-node=2", [2, 2], []),
        ("-N2 --gpus-per-node=2 -n4", [3, 1], [["3 tasks for 2 GPUs on n1", "share"]]),
        ("-N2 --gpus-per-node=4 -n2", [1, 1], [["1 task for 4 GPUs", "3 GPUs will be idle"]]),
        ("-N2 --gres=gpu:4 --ntasks-per-node=3", [3, 3], [["3 tasks for 4 GPUs", "idle"]]),
        ("-N2 --gpus-per-node=2 --ntasks-per-no 3", [3, 3], [["3 tasks for 2 GPUs", "share"]]),
        ("--gpus=4 -un2", [2], [["2 tasks for 4 GPUs", "idle"]]),
        ("-N1 --gpus=2 --ntasks-per-gpu=2", [4], [["4 tasks for 2 GPUs", "share"], "its own GPUs"]),
        ("-N2", [1, 1], []),
    ],
)
def test_count_is_otherwise_left_alone(cluster, flags, layout, messages):
    outcome = srun(cluster, flags)
    assert outcome.layout() == layout
    outcome.assert_said(*messages)


def test_count_from_a_variable_is_the_users(cluster):
    outcome = srun(cluster, "-N1 --gpus-per-node=4", env={"SLURM_NTASKS": "2"})
    assert outcome.layout() == [2]
    outcome.assert_said("2 GPUs will be idle")


def test_programs_arguments_are_not_sruns(cluster):
    arguments = "-n 1 --ntasks-per-node=1 --gpus=7 --dl-framework=off --dl-master-port=70000"
    outcome = run(cluster, f"srun {TORCH} -N1 --gpus-per-node=3 {REPORT} {arguments}")
    outcome.assert_rank_per_gpu([3])
    assert outcome.value("REPORTED_ARGS") == arguments


def test_nodes_that_differ(make_cluster):
    outcome = srun(make_cluster(gpus=(8, 2)), "--gpus=10")
    outcome.assert_rank_per_gpu([8, 2])
    assert outcome.hosts()[8:] == ["n2", "n2"]
