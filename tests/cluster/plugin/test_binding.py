"""Binding under a real Slurm. The sandbox has no cgroups and no driver; tests/vm has both."""

import os
from dataclasses import replace

import pytest

from task_report import REPORT, run, salloc, srun

CPUS = sorted(os.sched_getaffinity(0))


@pytest.fixture
def whole_cluster(cluster, make_cluster):
    """A cluster whose nodes claim at least the CPUs that the machine has."""
    if len(CPUS) < 2:
        pytest.skip("one CPU cannot be shared out")
    return cluster if len(CPUS) <= cluster.config.cpus else make_cluster(cpus=len(CPUS))


def on_whole_node(cluster, flags, **options):
    return srun(cluster, f"-N1 -n2 -c{cluster.config.cpus // 2} {flags}", **options)


def masks(outcome):
    def expand(text):
        bounds = [[int(end) for end in part.split("-")] for part in text.split(",")]
        return [cpu for ends in bounds for cpu in range(ends[0], ends[-1] + 1)]

    return [expand(task["REPORTED_CPUS"]) for task in outcome.world()]


def by_rank(outcome, *names):
    return [tuple(task.get(name) for name in names) for task in outcome.world()]


def assert_shared_out(outcome):
    first, second = masks(outcome)
    assert sorted(first + second) == CPUS, outcome.stderr


def test_ranks_share_out_a_whole_node(whole_cluster):
    outcome = on_whole_node(whole_cluster, "--gpus-per-node=2")
    assert_shared_out(outcome)
    assert outcome.value("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    assert outcome.value("DL_GPU_PCI") is None


@pytest.mark.parametrize("flag", ["--dl-bind=none", "--cpu-bind=none", "--cpu-bind=cores"])
def test_users_binding_wins(whole_cluster, flag):
    assert masks(on_whole_node(whole_cluster, flag)) == [CPUS, CPUS]


def test_exported_binding_wins(whole_cluster):
    outcome = on_whole_node(whole_cluster, "", env={"SLURM_CPU_BIND": "none"})
    assert masks(outcome) == [CPUS, CPUS]


def test_look_alikes_of_a_users_binding_do_not_win(whole_cluster):
    assert_shared_out(on_whole_node(whole_cluster, "--cpu-bind=verbose"))
    outer_step = {"SLURM_CPU_BIND": "quiet,mask_cpu:0x1", "SLURM_CPU_BIND_TYPE": "mask_cpu:"}
    assert_shared_out(on_whole_node(whole_cluster, "", env=outer_step))


def test_memory_is_preferred_unless_the_user_binds_it(whole_cluster):
    def policies(flags):
        line = f"srun --dl-framework=torch -n1 -c{whole_cluster.config.cpus} {flags}"
        maps = whole_cluster.run(f"{line} head -1 /proc/self/numa_maps", check=True).stdout
        return maps.split()[1]

    if not os.path.exists("/proc/self/numa_maps"):
        pytest.skip("this kernel has no NUMA support")
    assert policies("").startswith("prefer")
    assert policies("--mem-bind=none") == "default"


def test_part_of_a_node_without_a_cgroup_keeps_slurms_cpus(whole_cluster):
    assert masks(srun(whole_cluster, "-n1")) == [CPUS]
    outcome = srun(whole_cluster, "-n1 --dl-bind=strict")
    outcome.assert_said(["--dl-bind=strict refuses", "no cgroup says which CPUs of n1"])
    assert (outcome.status, outcome.tasks) == (125, [])


def test_too_few_cpus_is_said_once_per_node(make_cluster):
    ranks = len(CPUS) + 1
    cluster = make_cluster(gpus=(0, 0), cpus=ranks)
    outcome = srun(cluster, f"-N2 --ntasks-per-node={ranks}")
    assert masks(outcome) == [CPUS] * 2 * ranks
    assert [line.split(" on ")[1] for line in sorted(outcome.fallbacks)] == [
        "n1; start fewer ranks",
        "n2; start fewer ranks",
    ]
    strict = srun(cluster, f"-N1 -n{ranks} --dl-bind=strict")
    strict.assert_said([f"strict refuses to start: {ranks} ranks share", "--dl-bind=auto"])
    assert (strict.status, strict.tasks) == (125, [])


def test_own_visibility(cluster):
    outcome = srun(cluster, "-N1 --gpus-per-node=3 --dl-gpu-visibility=own")
    assert by_rank(outcome, "CUDA_VISIBLE_DEVICES", "LOCAL_RANK", "DL_LOCAL_INDEX") == [
        (gpu, "0", gpu) for gpu in "012"
    ]


def test_users_gpu_binding_beats_the_sites_visibility(cluster, plugin):
    cluster.set_plugin(replace(plugin, args="gpu-visibility=own"))
    assert srun(cluster, "-N1 --gpus-per-node=2").values("CUDA_VISIBLE_DEVICES") == {"0", "1"}
    outcome = srun(cluster, "-N1 --gpus-per-node=2 --gpu-bind=none")
    assert outcome.value("CUDA_VISIBLE_DEVICES") == "0,1"


def test_gpu_per_task_keeps_local_rank_valid_and_is_said_once(cluster, slurm_version):
    outcome = srun(cluster, "-N2 --ntasks-per-node=2 --gpus-per-task=1")
    assert by_rank(outcome, "CUDA_VISIBLE_DEVICES", "LOCAL_RANK") == [("0", "0"), ("1", "0")] * 2
    outcome.assert_said(["each task sees only its own GPUs", "--gpu-bind=none"])
    assert ("allow-task-sharing" in outcome.stderr) == (slurm_version >= (23, 11))


def test_the_remedy_for_isolation_works(cluster):
    outcome = srun(cluster, "-N1 -n2 --gpus-per-task=1 --gpu-bind=none")
    assert by_rank(outcome, "CUDA_VISIBLE_DEVICES", "LOCAL_RANK") == [("0,1", "0"), ("0,1", "1")]
    outcome.assert_said()


def test_users_gpu_map_is_kept(cluster):
    outcome = srun(cluster, "-N1 --gpus-per-node=2 --gpu-bind=map_gpu:1,0")
    assert by_rank(outcome, "CUDA_VISIBLE_DEVICES", "LOCAL_RANK") == [("1", "0"), ("0", "0")]


def table(outcome):
    rows = [line.split() for line in outcome.said if line[0].isdigit() or line.startswith("RANK")]
    return sorted(rows, key=lambda row: -1 if row[0] == "RANK" else int(row[0].split("-")[0]))


def test_explain_shows_what_each_rank_got(cluster):
    outcome = srun(cluster, "-N2 --gpus-per-node=2 --dl-explain")
    heading, *rows = table(outcome)
    assert heading == ["RANK", "HOST", "GPU", "PCI", "CPUS", "NUMA", "NIC"]
    assert [tuple(row[:3] + row[4:5]) for row in rows] == by_rank(
        outcome, "RANK", "REPORTED_HOST", "LOCAL_RANK", "REPORTED_CPUS"
    )


def test_explain_folds_a_large_job(cluster):
    rows = table(srun(cluster, "-N3 --ntasks-per-node=12 --dl-explain"))
    assert [row[0] for row in rows] == ["RANK", *map(str, range(12)), "12-23", "24-35"]


def test_explain_is_inherited_from_the_job(cluster):
    outcome = salloc(cluster, "--dl-framework=torch --dl-explain -n1", f"srun {REPORT}")
    assert [row[0] for row in table(outcome)] == ["RANK", "0"]


def test_reading_that_hangs_ends_the_step_and_names_a_way_round(whole_cluster, plugin):
    fifo = whole_cluster.run("mkfifo never.xml && realpath never.xml", check=True).stdout.strip()
    whole_cluster.set_plugin(replace(plugin, args=f"topology={fifo}"))
    outcome = on_whole_node(whole_cluster, "")
    outcome.assert_said(["topology and GPU driver of n1", "--dl-bind=none", "within 20 s"])
    assert (outcome.status, outcome.tasks) == (125, [])
    assert masks(on_whole_node(whole_cluster, "--dl-bind=none")) == [CPUS, CPUS]


def test_a_users_topology_is_refused(cluster):
    srun(cluster, "-n1 --dl-topology=node.xml").assert_refused("--dl-topology is for the site")
    srun(cluster, "-n1", env={"DLRUN_TOPOLOGY": "x"}).assert_refused("DLRUN_TOPOLOGY is for")


def test_sites_topology_is_read_as_the_user(whole_cluster, plugin):
    def with_file(path):
        whole_cluster.set_plugin(replace(plugin, args=f"topology={path}"))
        return on_whole_node(whole_cluster, "")

    xml = run(whole_cluster, "lstopo-no-graphics --disallowed --of xml - >&2").stderr
    assert_shared_out(with_file(whole_cluster.write("node.xml", xml)))
    for path, fault in {
        whole_cluster.write("secret.xml", xml, mode=0o600, root=True): "Permission denied",
        whole_cluster.write("cut.xml", xml[: len(xml) // 2]): "is not XML that hwloc",
        "/dev/zero": "is larger than 16 MiB",
    }.items():
        outcome = with_file(path)
        outcome.assert_said([path, fault])
        assert (outcome.status, outcome.tasks) == (2, [])
