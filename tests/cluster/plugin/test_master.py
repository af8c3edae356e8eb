"""MASTER_ADDR leads to the host that really runs rank 0."""

import pytest

from task_report import REPORT, TORCH, run, salloc, sbatch, srun


def test_step_on_part_of_an_allocation(cluster):
    outcome = salloc(cluster, "-N4", f"srun {TORCH} -N2 -w 'n[3-4]' {REPORT}")
    assert outcome.hosts() == ["n3", "n4"]
    assert (outcome.value("MASTER_ADDR"), outcome.value("GROUP_WORLD_SIZE")) == ("n3", "2")


def test_cyclic_distribution(cluster):
    outcome = srun(cluster, "-N2 --gpus-per-node=2 -m cyclic")
    assert outcome.hosts() == ["n1", "n2", "n1", "n2"]
    assert outcome.value("MASTER_ADDR") == "n1"


@pytest.mark.parametrize("flags", ["-n3 -m arbitrary", ""])
def test_arbitrary_distribution(cluster, flags):
    env = {"SLURM_HOSTFILE": cluster.write("order", "n4\nn2\nn4\n")}
    outcome = srun(cluster, flags, env=env)
    assert outcome.hosts() == ["n4", "n2", "n4"]
    assert outcome.value("MASTER_ADDR") == "n4"


def test_uneven_nodes(cluster):
    outcome = srun(cluster, "-N3 -n11 -c4")
    assert outcome.value("SLURM_STEP_TASKS_PER_NODE") == "4(x2),3"
    assert outcome.layout() == [4, 4, 3]


def test_heterogeneous_job_is_one_world(cluster):
    first = f"{TORCH} -w n4 --gpus-per-node=3 {REPORT} a"
    outcome = run(cluster, f"srun {first} : -N2 --gpus-per-node=2 {REPORT} b")
    outcome.assert_rank_per_gpu([3, 2, 2])
    assert [task["REPORTED_ARGS"] for task in outcome.world()] == list("aaabbbb")
    assert outcome.value("MASTER_ADDR") == "n4"
    outcome.assert_said("--ntasks-per-node=3", "--ntasks-per-node=2")


@pytest.mark.parametrize("allocate", [sbatch, salloc])
def test_steps_of_a_heterogeneous_job(cluster, allocate):
    script = f"""set -e
        srun --het-group=0,1 {REPORT} both
        srun {REPORT} colon : {REPORT} colon
        srun --het-group=0 {REPORT} first
        srun --het-group=1 {REPORT} second"""
    job = f"{TORCH} -w n4 --gpus-per-node=3 : -N2 --gpus-per-node=2"
    outcome = allocate(cluster, job, script)
    worlds = {"both": [3, 2, 2], "colon": [3, 2, 2], "first": [3], "second": [2, 2]}
    for label, layout in worlds.items():
        step = outcome.only(label)
        step.assert_rank_per_gpu(layout)
        assert step.value("MASTER_ADDR") == step.hosts()[0]
    assert len(outcome.values("MASTER_PORT")) == len(worlds)


@pytest.mark.parametrize(
    ("allocate", "first", "second", "layout"),
    [
        (sbatch, "", "--ntasks=1", [3, 1]),
        (sbatch, "--ntasks=1", "", [1, 2]),
        (salloc, "", "--ntasks=1", [3, 1]),
    ],
)
def test_component_keeps_its_own_count(cluster, allocate, first, second, layout):
    job = f"{TORCH} -N1 --gpus-per-node=3 {first} : -w n4 --gpus-per-node=2 {second}"
    assert allocate(cluster, job, f"srun --het-group=0,1 {REPORT}").layout() == layout


def test_heterogeneous_step_of_an_ordinary_job(cluster):
    step = f"srun {TORCH} -N1 -n2 -w n3 {REPORT} : -N2 -n2 -w 'n[1-2]' {REPORT}"
    outcome = salloc(cluster, "-N3 --exclusive", step)
    assert outcome.hosts() == ["n3", "n3", "n1", "n2"]
    assert outcome.value("MASTER_ADDR") == "n3"


def test_names_that_do_not_lead_to_the_node(make_cluster):
    cluster = make_cluster(gpus=(1, 1, 1), unresolvable={"n1"}, loopback_names={"n2"})
    through_node_addr = srun(cluster, "-w n[1-2]")
    assert through_node_addr.value("MASTER_ADDR") == cluster.config.address("n1")
    through_node_addr.assert_said()

    own_name_is_loopback = srun(cluster, "-w n[2-3]", host="n2")
    assert own_name_is_loopback.value("MASTER_ADDR") in ("n2", cluster.config.address("n2"))
    assert own_name_is_loopback.value("GLOO_SOCKET_IFNAME") == "eth0"


def test_users_address_is_kept(cluster):
    address = cluster.config.address("n1", "fast0")
    outcome = srun(cluster, "-N2", env={"MASTER_ADDR": address, "MASTER_PORT": "23456"})
    assert (outcome.value("MASTER_ADDR"), outcome.value("MASTER_PORT")) == (address, "23456")
    outcome.assert_said()


def test_exported_loopback_is_replaced_aloud(cluster):
    outcome = srun(cluster, "-N2 --ntasks-per-node=2", env={"MASTER_ADDR": "localhost"})
    assert outcome.value("MASTER_ADDR") == "n1"
    outcome.assert_said(["MASTER_ADDR=localhost cannot work on several nodes", "n1"])


def test_pattern_is_filled_in_and_each_node_reports_an_unknown_name(cluster):
    outcome = srun(cluster, "-w n[2-3] --ntasks-per-node=2 --dl-master-addr={host}-ib")
    assert outcome.value("MASTER_ADDR") == "n2-ib"
    outcome.assert_said(*[["n2-ib, does not resolve on n", "--dl-iface"]] * 2)
