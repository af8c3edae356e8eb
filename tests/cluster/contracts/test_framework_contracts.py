"""What Lightning, Accelerate, DeepSpeed and JAX find in their environment. None is installed."""

import json

import pytest

from front_ends import by_rank
from task_report import REPORT, run, sbatch

SHAPE = ("PL_TRAINER_DEVICES", "PL_TRAINER_NUM_NODES", "LT_DEVICES", "LT_NUM_NODES")
TWO_GPUS = {"CUDA_VISIBLE_DEVICES": "0,1"}


def srun(cluster, framework, flags, **options):
    return run(cluster, f"srun --dl-framework={framework} {flags} {REPORT}", **options)


def dlrun(cluster, framework, flags, **options):
    """On one host, outside Slurm."""
    outcome = run(cluster, f"dlrun --framework={framework} {flags} {REPORT}", host="n1", **options)
    assert outcome.status == 0, outcome.stderr
    return outcome


def assert_lightning_finds_slurm(outcome, devices, nodes):
    assert outcome.layout() == [devices] * nodes
    assert outcome.value("TORCHELASTIC_RUN_ID") is None
    assert outcome.value("SLURM_NTASKS_PER_NODE") == str(devices)
    assert outcome.value("SLURM_NNODES") == str(nodes)
    assert by_rank(outcome, "SLURM_LOCALID") == by_rank(outcome, "LOCAL_RANK")
    assert [outcome.value(name) for name in SHAPE] == [str(devices), str(nodes)] * 2


@pytest.mark.parametrize(
    "flags",
    [
        "-N2 --gpus-per-node=3",
        "-N2 --ntasks-per-node=3",
        "-N2 -n6 --distribution=plane=1",
        "-N2 --gpus-per-node=3 --dl-max-restarts=1",
        "-N1 -n3 : -N1 -n3",
    ],
)
def test_lightning_finds_slurm_and_the_shape_of_the_step(cluster, flags):
    outcome = srun(cluster, "lightning", flags, env={"TORCHELASTIC_RUN_ID": "stale"})
    assert_lightning_finds_slurm(outcome, devices=3, nodes=2)


@pytest.mark.parametrize("nodes", [1, 2])
def test_lightning_finds_slurm_under_dlrun_in_a_batch_job(cluster, nodes):
    outcome = sbatch(
        cluster, f"-N{nodes} --gpus-per-node=2", f"dlrun --framework=lightning {REPORT}"
    )
    assert_lightning_finds_slurm(outcome, devices=2, nodes=nodes)


def test_lightning_takes_dlrun_for_torchrun_outside_slurm(cluster):
    outcome = dlrun(cluster, "lightning", "--nproc-per-node=3", env={"PL_TRAINER_STRATEGY": "fsdp"})
    assert outcome.value("TORCHELASTIC_RUN_ID")
    assert [outcome.value(name) for name in SHAPE] == ["3", "1", "3", "1"]
    assert outcome.value("PL_TRAINER_STRATEGY") == "fsdp"


@pytest.mark.parametrize(("ranks", "strategy"), [(1, None), (2, "ddp")])
def test_lightning_has_a_parallel_strategy_for_several_ranks(cluster, ranks, strategy):
    assert srun(cluster, "lightning", f"-n{ranks}").value("PL_TRAINER_STRATEGY") == strategy


@pytest.mark.parametrize(
    "flags",
    [
        "--gpus-per-node=2 --dl-gpu-visibility=own",
        "--gpus-per-node=2 --dl-gpu-visibility=own --dl-max-restarts=1",
        "--ntasks-per-node=2 --gpus-per-task=1",
    ],
)
def test_lightning_takes_ranks_that_see_one_gpu_for_nodes(cluster, flags):
    outcome = srun(cluster, "lightning", f"-N2 {flags}")
    assert by_rank(outcome, "SLURM_NODEID") == by_rank(outcome, "NODE_RANK") == list("0123")
    assert outcome.value("SLURM_LOCALID") == outcome.value("LOCAL_RANK") == "0"
    assert (outcome.value("SLURM_NTASKS_PER_NODE"), outcome.value("SLURM_NNODES")) == ("1", "4")
    assert outcome.value("TORCHELASTIC_RUN_ID") is None
    assert [outcome.value(name) for name in SHAPE] == ["1", "4", "1", "4"]


def test_lightning_takes_such_ranks_for_nodes_outside_slurm_too(cluster):
    outcome = dlrun(cluster, "lightning", "--gpu-visibility=own", env=TWO_GPUS)
    assert by_rank(outcome, "GROUP_RANK") == ["0", "1"]
    assert outcome.value("TORCHELASTIC_RUN_ID")
    assert [outcome.value(name) for name in SHAPE] == ["1", "2", "1", "2"]


@pytest.mark.parametrize("flags", ["", "--dl-max-restarts=1"])
def test_lightning_refuses_unequal_nodes(cluster, flags):
    outcome = srun(cluster, "lightning", f"-N2 -n3 {flags}")
    outcome.assert_refused("n1 has 2 and n2 has 1", "--ntasks-per-node", "--dl-gpu-visibility=own")


def test_lightning_refuses_unequal_hosts_outside_slurm(cluster):
    outcome = run(cluster, f"dlrun --framework=lightning --dry-run --hosts=n1:2,n2:1 {REPORT}")
    outcome.assert_refused("n1 has 2 and n2 has 1", "--nproc-per-node")


@pytest.mark.parametrize(
    ("flags", "env", "value"),
    [
        ("-N2", {}, "true"),
        ("-N2", {"ACCELERATE_USE_CPU": "false"}, "false"),
        ("-n1", {}, None),
        ("-N2 --gpus-per-node=2", {}, None),
        ("-N2 --gpus-per-node=2 --dl-bind=none", {}, None),
        ("-N2 --gpus-per-node=2 --dl-max-restarts=1", {}, None),
        ("-n2 --gpus-per-task=1", {}, None),
    ],
)
def test_accelerate_is_sent_to_the_cpu_only_for_want_of_gpus(cluster, flags, env, value):
    outcome = srun(cluster, "accelerate", flags, env=env)
    outcome.world()
    assert outcome.value("ACCELERATE_USE_CPU") == value


def test_deepspeed_gets_what_its_own_launcher_sets(cluster):
    outcome = srun(cluster, "deepspeed", "-N2 -n3", env={"OMPI_COMM_WORLD_LOCAL_RANK": "7"})
    outcome.world()
    assert by_rank(outcome, "LOCAL_SIZE") == ["2", "2", "1"]
    assert by_rank(outcome, "CROSS_RANK") == ["0", "0", "1"]
    assert outcome.value("CROSS_SIZE") == "2"
    assert outcome.value("OMPI_COMM_WORLD_LOCAL_RANK") is None


@pytest.mark.parametrize(
    ("flags", "devices"),
    [
        ("-N2 --gpus-per-node=2", ["0", "1", "0", "1"]),
        ("-N2 -n2 --gpus-per-node=4", ["0,1,2,3"] * 2),
        ("-N1 --gpus-per-node=2 --dl-gpu-visibility=own", ["0", "0"]),
        ("-N1 -n2 --gpus-per-task=2", ["0,1", "0,1"]),
        ("-N2", [None, None]),
    ],
)
def test_jax_opens_the_gpus_of_its_rank(cluster, flags, devices):
    outcome = srun(cluster, "jax", flags)
    assert by_rank(outcome, "JAX_LOCAL_DEVICE_IDS") == devices
    assert by_rank(outcome, "JAX_PROCESS_ID") == by_rank(outcome, "SLURM_PROCID")
    master = f"{outcome.value('MASTER_ADDR')}:{outcome.value('MASTER_PORT')}"
    assert outcome.value("JAX_COORDINATOR_ADDRESS") == master
    assert "idle" not in outcome.stderr


def test_jax_is_warned_of_gpus_that_no_process_opens(cluster):
    srun(cluster, "jax", "-N1 -n2 --gpus-per-node=4").assert_said("2 GPUs will be idle")


@pytest.mark.parametrize(("ranks", "devices"), [(1, ["0,1"]), (2, ["0", "1"])])
def test_jax_finds_slurms_variables_outside_slurm(cluster, ranks, devices):
    env = TWO_GPUS | {"OMPI_MCA_orte_hnp_uri": "stale"}
    outcome = dlrun(cluster, "jax", f"--nproc-per-node={ranks}", env=env)
    outcome.world()
    assert by_rank(outcome, "JAX_LOCAL_DEVICE_IDS") == devices
    assert by_rank(outcome, "SLURM_LOCALID") == by_rank(outcome, "LOCAL_RANK")
    assert outcome.value("SLURM_JOB_ID")
    assert outcome.value("SLURM_STEP_NODELIST")
    assert outcome.value("OMPI_MCA_orte_hnp_uri") is None


def test_a_launch_from_a_jax_rank_is_not_taken_in_by_those_variables(cluster):
    inner = cluster.write("inner", f"#!/bin/sh\ndlrun --nproc-per-node=2 {REPORT}\n", mode=0o755)
    outcome = run(cluster, f"dlrun --framework=jax {inner}", host="n1")
    assert by_rank(outcome, "RANK") == ["0", "1"]
    assert outcome.value("SLURM_JOB_ID") is None


def test_jax_gets_an_ipv6_coordinator_in_brackets(cluster):
    line = "dlrun --framework=jax --dry-run --json --master-addr=::1 --master-port=29400 true"
    plan = json.loads(cluster.run(line, check=True).stdout)
    assert plan["ranks"][0]["env"]["JAX_COORDINATOR_ADDRESS"] == "[::1]:29400"
