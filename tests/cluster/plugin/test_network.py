"""Ports and interfaces."""

import subprocess
from contextlib import contextmanager
from dataclasses import replace

import pytest

from task_report import REPORT, TORCH, run, salloc, sbatch, srun


def port_of(outcome):
    return int(outcome.value("MASTER_PORT"))


@contextmanager
def listener(cluster, host, address, port):
    code = f"import socket; s = socket.create_server({(address, port)}); print(flush=True); input()"
    with cluster.spawn(["python3", "-c", code], host, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == "\n", process.stderr.read()
        yield


def test_concurrent_steps_get_their_own_ports_below_the_ephemeral_range(cluster):
    script = f"for step in 1 2 3 4; do srun --overlap {TORCH} {REPORT} $step & done; wait"
    outcome = salloc(cluster, "-N2", script)
    ports = {port_of(outcome.only(step)) for step in "1234"}
    ephemeral = int(cluster.read("/proc/sys/net/ipv4/ip_local_port_range", "n1").split()[0])
    assert len(ports) == 4
    assert all(1024 <= port < ephemeral for port in ports)


def test_array_tasks_get_their_own_ports(cluster):
    outcome = sbatch(cluster, f"{TORCH} --array=0-3 -w n1 --gpus-per-node=2", f"srun {REPORT}")
    assert len(outcome.tasks) == 8, outcome.stderr
    assert len(outcome.values("MASTER_PORT")) == 4


def test_site_sets_the_range_and_the_user_overrides_it(cluster, plugin):
    cluster.set_plugin(replace(plugin, args="port-range=12000-12009"))
    assert 12000 <= port_of(srun(cluster, "-N2")) <= 12009
    assert 13000 <= port_of(srun(cluster, "-N2 --dl-port-range=13000-13009")) <= 13009


def test_slurms_reserved_ports(make_cluster):
    cluster = make_cluster(gpus=(8, 8), slurm_conf=["MpiParams=ports=14000-14099"])
    script = f"for step in 1 2; do srun --overlap {TORCH} {REPORT} $step & done; wait"
    outcome = salloc(cluster, "-N2 --gpus-per-node=2 --exclusive", script)
    steps = [outcome.only(step) for step in "12"]
    steps.append(srun(cluster, "-N2 --gpus-per-node=2 --dl-iface=fast0"))
    steps.append(srun(cluster, "-N2 --resv-ports=1"))
    for step in steps:
        first, _, last = step.value("SLURM_STEP_RESV_PORTS").partition("-")
        assert 14000 <= int(first) <= port_of(step) <= int(last or first) <= 14099
    assert port_of(steps[0]) != port_of(steps[1])
    assert port_of(srun(cluster, "-N2 --dl-port-range=13000-13000")) == 13000


@pytest.mark.parametrize(
    ("flag", "address"),
    [("--dl-master-port=23456", ""), ("--dl-port-range=23456-23456", "192.0.2.1")],
)
def test_taken_port_ends_the_step(cluster, flag, address):
    with listener(cluster, "n1", address, 23456):
        outcome = run(cluster, f"srun {TORCH} -N2 --ntasks-per-node=2 {flag} sleep 1000")
    assert outcome.status != 0
    outcome.assert_said(["port 23456 on n1 is already in use", "--dl-master-port"])


def test_by_default_only_gloo_is_pointed_at_the_masters_network(cluster):
    outcome = srun(cluster, "-N2")
    assert outcome.value("GLOO_SOCKET_IFNAME") == "eth0"
    assert outcome.value("NCCL_SOCKET_IFNAME") is None


@pytest.mark.parametrize("iface", ["fast0", "198.51.100.0/24"])
def test_iface_chooses_address_and_interface(cluster, iface):
    outcome = srun(cluster, f"-w n[2-4] --gpus-per-node=2 --dl-iface={iface}")
    assert outcome.layout() == [2, 2, 2]
    assert outcome.value("MASTER_ADDR") == cluster.config.address("n2", "fast0")
    assert outcome.value("GLOO_SOCKET_IFNAME") == "fast0"
    assert outcome.value("NCCL_SOCKET_IFNAME") == "=fast0"


# Plays rank 0 of a step on n1 and n2, and prints each question. 0.1.0 knows only the bare id.
RANK_0 = """
import socket, sys
server, told = socket.create_server(("", 20001)), 0
print(flush=True)
while told < 4:
    with server.accept()[0] as asker:
        question = asker.recv(99).decode()
        print(question)
        if question == "1.0" or sys.argv[1] == "new":
            asker.sendall(b"198.51.100.1")
            told += 1 if question == "1.0" else 4
"""


def second_node(command):
    """An srun line for n2's tasks, of a step whose first node the test plays."""
    variables = {"HOSTS": "n[1-2]", "RANK_COUNTS": "4(x2)", "MASTER_ADDRESS": "n1"}
    variables |= {"PORTS": "20000-20001", "RUN_ID": "1.0"}
    variables |= {"OPTION_FRAMEWORK": "torch", "OPTION_IFACE": "fast0"}
    exports = ",".join(f"SLURM_DL_{name}={value}" for name, value in variables.items())
    return f"srun -w n2 -n4 --export='ALL,{exports}' {command}"


@pytest.mark.parametrize(
    ("release", "questions"), [("new", ["1.0 4"]), ("0.1.0", ["1.0 4", *["1.0"] * 4])]
)
def test_one_rank_asks_for_its_node_unless_rank_0_is_too_old(cluster, release, questions):
    with cluster.spawn(["python3", "-c", RANK_0, release], "n1") as rank_0:
        assert rank_0.stdout.readline() == "\n", rank_0.stderr.read()
        result = cluster.run(second_node("printenv MASTER_ADDR"), check=True)
        assert result.stdout.split() == ["198.51.100.1"] * 4
        assert rank_0.stdout.read().splitlines() == questions


def test_sites_iface_leaves_the_users_variable(cluster, plugin):
    cluster.set_plugin(replace(plugin, args="iface=fast0"))
    outcome = srun(cluster, "-N2", env={"NCCL_SOCKET_IFNAME": "^lo,docker"})
    assert outcome.value("MASTER_ADDR") == cluster.config.address("n1", "fast0")
    assert outcome.value("GLOO_SOCKET_IFNAME") == "fast0"
    assert outcome.value("NCCL_SOCKET_IFNAME") == "^lo,docker"


def test_interface_names_that_differ_by_node(make_cluster):
    cluster = make_cluster(gpus=(1, 1))
    rename = "ip link set fast0 down && ip link set fast0 name bond0 up"
    cluster.run(rename, "n2", root=True, check=True)
    ranks = srun(cluster, "-N2 --dl-iface=198.51.100.0/24").world()
    assert [task["GLOO_SOCKET_IFNAME"] for task in ranks] == ["fast0", "bond0"]

    # Rank 0 is waiting to be asked for its address, and must not hold the step up.
    outcome = srun(cluster, "-N2 --ntasks-per-node=3 --dl-iface=fast0")
    assert outcome.status != 0
    outcome.assert_said(["--dl-iface=fast0 matches no interface on n2", "bond0 (198.51.100.2)"])


@pytest.mark.parametrize("mode", ["", "--dl-grace=1"], ids=["plain", "supervised"])
def test_loopback_is_refused_as_the_network_of_several_nodes(cluster, mode):
    outcome = srun(cluster, f"-N2 --dl-iface=lo {mode}")
    assert (outcome.status != 0, outcome.tasks) == (True, [])
    assert (
        "--dl-iface=lo is loopback" in outcome.stderr or "--iface=lo is loopback" in outcome.stderr
    )
