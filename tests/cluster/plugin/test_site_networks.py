"""Sites with a network topology, reserved ports or a firewall on the login host."""

import pytest

from task_report import REPORT, TORCH, run, salloc, srun

# Names and switches disagree, so the network's order is n1, n3, n2, n4.
TOPOLOGY = "SwitchName=a Nodes=n1,n3\nSwitchName=b Nodes=n2,n4\nSwitchName=top Switches=a,b\n"


@pytest.fixture
def switched(make_cluster):
    return make_cluster(
        gpus=(1, 1, 1, 1),
        slurm_conf=["TopologyPlugin=topology/tree"],
        slurm_files={"topology.conf": TOPOLOGY},
    )


def test_all_modes_follow_slurms_order_of_tasks(switched, slurm_version):
    job = "-N4 --gpus-per-node=1"
    plain = srun(switched, job).hosts()
    if slurm_version >= (26, 5):
        assert plain == ["n1", "n3", "n2", "n4"]
    assert srun(switched, f"{job} --dl-supervise").hosts() == plain
    assert salloc(switched, job, f"dlrun {REPORT}").hosts() == plain
    assert run(switched, f"srun {job} dlrun {REPORT}").hosts() == plain


def test_a_spare_comes_from_the_lost_nodes_switch(switched, slurm_version):
    # The last two in Slurm's order are the spares, and the second node fails its check.
    order = srun(switched, "-N4 --gpus-per-node=1").hosts()
    check = f"--dl-check-command='[ $SLURMD_NODENAME != {order[1]} ]'"
    outcome = srun(switched, f"-N4 --gpus-per-node=1 --dl-spares=2 {check}")
    assert outcome.hosts() == ["n1", "n2" if slurm_version >= (26, 5) else "n4"]


@pytest.mark.parametrize("mode", ["", "--dl-supervise"])
def test_an_exported_master_that_does_not_run_rank_0_is_replaced(cluster, mode):
    outcome = srun(cluster, f"{mode} -N2 -w n[1-2]", env={"MASTER_ADDR": "n2"})
    outcome.assert_said("MASTER_ADDR=n2 does not run rank 0")
    assert outcome.value("MASTER_ADDR") == "n1"


def test_the_coordinator_on_a_login_host_listens_in_sruns_range(make_cluster):
    cluster = make_cluster(gpus=(1, 1), slurm_conf=["SrunPortRange=60001-60100"])
    peers = "ss -Htn state established dst head > peers.$RANK"
    for line in (f"srun {TORCH} --dl-supervise -N2", "salloc -N2 dlrun"):
        cluster.run(f"{line} sh -c '{peers}'", check=True)
        ports = {int(line.rpartition(":")[2]) for line in cluster.read("peers.1").splitlines()}
        assert ports - {6817} <= set(range(60001, 60101))
        assert len(ports - {6817}) > 1  # srun's own, and ours.


def test_async_is_refused(cluster, slurm_version):
    outcome = salloc(cluster, "-N1", f"srun {TORCH} --async {REPORT}")
    assert (outcome.status != 0, outcome.tasks) == (True, [])
    known = "--async would start the tasks with no ranks"
    assert (known if slurm_version >= (26, 5) else "unrecognized option") in outcome.stderr


def test_the_first_reserved_port_is_left_to_crays_pmi(make_cluster):
    cluster = make_cluster(gpus=(2,), slurm_conf=["MpiParams=ports=12000-12999"])
    outcome = srun(cluster, "--gpus-per-node=2 --resv-ports=3")
    first, last = map(int, outcome.value("SLURM_STEP_RESV_PORTS").split("-"))
    assert first < int(outcome.value("MASTER_PORT")) <= last


def test_no_step_takes_nccls_own_port(cluster):
    outcome = salloc(
        cluster, "-N1", f"for i in 1 2; do srun {TORCH} --dl-port-range=28028-28029 {REPORT}; done"
    )
    assert (len(outcome.tasks), outcome.value("MASTER_PORT")) == (2, "28029")
