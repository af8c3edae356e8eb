"""GPUs that a job holds in other ways than by a count for each node. Advice is followed."""

import re
import shutil

import pytest

from conftest import BUILD as OUTSIDE
from sandbox import HOME
from task_report import REPORT, TORCH, run, salloc, sbatch, srun

SUPERVISED = f"{TORCH} --dl-supervise"
every_launch = pytest.mark.parametrize("launch", [f"srun {TORCH}", f"srun {SUPERVISED}", "dlrun"])


def advised(outcome, flag):
    return re.search(rf"{flag}=\d+", outcome.said[-1])[0]


@every_launch
def test_whole_nodes_get_a_rank_for_each_gpu(cluster, launch):
    sbatch(cluster, "-N2 --exclusive", f"{launch} {REPORT}").assert_rank_per_gpu([8, 8])


def test_a_partition_of_whole_nodes(make_cluster, slurm_version):
    partitions = [
        f"PartitionName={name} OverSubscribe=EXCLUSIVE"
        for name in ("even Nodes=n[1-2]", "odd Nodes=n[2-3]")
    ]
    cluster = make_cluster(gpus=(4, 4, 2), slurm_conf=partitions)
    srun(cluster, "-N2 -p even").assert_rank_per_gpu([4, 4])
    salloc(cluster, "-N2 -p odd", f"srun {TORCH} {REPORT}").assert_rank_per_gpu([4, 2])
    unknown = srun(cluster, "-N2 -p odd")
    unknown.assert_said("the job holds 6 GPUs, but this step has none")
    flags = f"-N2 -p odd {advised(unknown, '--gpus')}"
    followed = srun(cluster, flags)
    if slurm_version >= (26, 5):
        followed.assert_refused("get the job with salloc or sbatch first")
        followed = salloc(cluster, flags, f"srun {TORCH} {REPORT}")
    followed.assert_rank_per_gpu([4, 2])


@every_launch
def test_gpus_that_come_with_a_whole_node_unasked_are_named(cluster, launch):
    outcome = sbatch(cluster, "-N2 --exclusive --gpus-per-node=2", f"{launch} {REPORT}")
    outcome.assert_rank_per_gpu([2, 2])
    (line,) = [line for line in outcome.said if "12 GPUs will be idle" in line]
    flags = "-N2 --exclusive " + re.search(r"--gpus-per-node=\d+", line)[0]
    sbatch(cluster, flags, f"{launch} {REPORT}").assert_rank_per_gpu([8, 8])


@pytest.mark.parametrize("mode", ["", "--dl-supervise"])
def test_a_header_for_one_launcher_on_each_node(cluster, mode):
    outcome = srun(cluster, f"{mode} -N2 -n2 --gpus-per-task=8")
    outcome.assert_said(["1 task for 8 GPUs", "7 GPUs will be idle"])
    followed = srun(cluster, f"{mode} -N2 {advised(outcome, '--gpus-per-node')}")
    followed.assert_rank_per_gpu([8, 8])


def test_a_helper_step_is_not_told_of_idle_gpus(cluster):
    outcome = sbatch(cluster, f"{TORCH} -N1 --gpus-per-node=2", f"srun -n1 {REPORT}")
    assert (len(outcome.tasks), "idle" in outcome.stderr) == (1, False), outcome.stderr


def test_dlrun_says_which_gpus_its_count_leaves_idle(cluster):
    outcome = sbatch(
        cluster, "-N2 --gpus-per-node=4", f"dlrun --nnodes=2 --nproc-per-node=3 {REPORT}"
    )
    outcome.assert_said(["1 GPU will be idle", "leave --nproc-per-node out"])


def test_the_users_list_of_gpus_holds_on_every_node(cluster):
    script = f"CUDA_VISIBLE_DEVICES=2,3 dlrun --nproc-per-node=2 {{}} {REPORT}"
    outcome = sbatch(cluster, "-N2 --gpus-per-node=4", script.format(""))
    assert (outcome.layout(), outcome.value("CUDA_VISIBLE_DEVICES")) == ([2, 2], "2,3")
    outcome.assert_said(["using all 2 nodes", "--nnodes=1"])
    alone = sbatch(cluster, "-N2 --gpus-per-node=4", script.format("--nnodes=1"))
    assert (alone.layout(), alone.value("CUDA_VISIBLE_DEVICES")) == ([2], "2,3")


@pytest.mark.parametrize("none", ["", "-1"])
def test_a_list_of_no_gpus_holds_too(cluster, none):
    outcome = sbatch(
        cluster, "-N2 --gpus-per-node=2", f"CUDA_VISIBLE_DEVICES={none} dlrun {REPORT}"
    )
    assert (outcome.layout(), outcome.value("CUDA_VISIBLE_DEVICES")) == ([1, 1], none)


def test_a_list_with_another_jobs_gpu_is_refused(cluster):
    outcome = sbatch(cluster, "-N2 --gpus-per-node=2", f"CUDA_VISIBLE_DEVICES=1,5 dlrun {REPORT}")
    assert (outcome.status, outcome.tasks) == (2, []), outcome.stderr
    assert "CUDA_VISIBLE_DEVICES=1,5 names a GPU that the job does not hold" in outcome.stderr


def test_srun_says_that_it_drops_the_users_list(cluster):
    outcome = srun(cluster, "-N1 --gpus-per-node=4", env={"CUDA_VISIBLE_DEVICES": "2,3"})
    outcome.assert_said("one task per GPU", "CUDA_VISIBLE_DEVICES=2,3 has no effect")
    assert outcome.value("CUDA_VISIBLE_DEVICES") == "0,1,2,3"
    srun(cluster, f"-N1 {advised(outcome, '--gpus-per-node')}").assert_rank_per_gpu([2])


@pytest.mark.parametrize("mode", [TORCH, SUPERVISED])
@pytest.mark.parametrize("shell", ["--gpus-per-node=4 -c4", "--gpus=4", "-n1 --gres=gpu:4"])
def test_inside_an_interactive_step(cluster, shell, mode):
    outcome = run(cluster, f"srun -N1 {shell} bash -c 'srun {mode} {REPORT}'", timeout=20)
    outcome.assert_rank_per_gpu([4])


@pytest.mark.parametrize("command", ["srun", "salloc"])
def test_a_nodes_cpus_for_each_task_are_refused_with_the_flag_that_works(cluster, command):
    line = f"{command} {TORCH} -N2 --gpus-per-node=8 {{}} {'srun' * (command != 'srun')} {REPORT}"
    outcome = run(cluster, line.format("-c16"))
    outcome.assert_refused("--cpus-per-task=16", "--cpus-per-gpu=2")
    run(cluster, line.format("--cpus-per-gpu=2")).assert_rank_per_gpu([8, 8])


@pytest.mark.parametrize("launch", [f"srun {TORCH}", f"srun {SUPERVISED}", "dlrun"])
def test_openmps_own_binding_gets_one_warning(cluster, launch):
    def warnings(value):
        script = f"OMP_PLACES=cores OMP_PROC_BIND={value} {launch} {REPORT}"
        outcome = salloc(cluster, "-N2 --gpus-per-node=2 -n4 --ntasks-per-node=2", script)
        assert outcome.value("OMP_PROC_BIND") == value
        return [line for line in outcome.said if "OMP_" in line]

    (warning,) = warnings("close")
    assert warnings(warning.split("export OMP_PROC_BIND=")[1]) == []


@pytest.fixture
def unmanaged(make_cluster):
    """Nodes with two GPUs that neither Slurm nor /proc shows, but a stand-in for NVML does."""
    cluster = make_cluster(gpus=(0, 0))
    cluster.run("mkdir driver", check=True)
    shutil.copy(OUTSIDE / "libnvml_stand_in.so", cluster.outside("driver/libnvidia-ml.so.1"))
    install = f"ldconfig -X -C /tmp/cache {HOME}/driver && mount --bind /tmp/cache /etc/ld.so.cache"
    for node in cluster.config.nodes:
        cluster.run(install, node, root=True, check=True)
    return cluster


def test_gpus_that_only_nvml_shows_are_counted_and_bound_to(unmanaged):
    outcomes = [run(unmanaged, f"srun -N2 dlrun {REPORT}")]
    for mode in ("", "--dl-supervise"):
        idle = srun(unmanaged, f"{mode} -N2")
        assert "1 GPU will be idle" in idle.said[-1]
        assert "--ntasks-per-node" in idle.said[-1]
        outcomes.append(srun(unmanaged, f"{mode} -N2 --ntasks-per-node=2"))
    for outcome in outcomes:
        assert outcome.layout() == [2, 2]
        assert outcome.values("DL_GPU_PCI") == {"0000:41:00.0", "0000:81:00.0"}
