"""What tvm's ranks are given, and when. Plain sockets that behave as TVM's stand in for it."""

import json

import pytest

from processes import finish
from sandbox import HOME

# Like TVM's: one try. Earlier nodes are slower, so only waiting for each keeps the order.
REMOTE = """
import json, os, socket, sys, time
time.sleep(0.1 * (int(os.environ["WORLD_SIZE"]) - int(os.environ["RANK"])))
link = socket.create_connection((sys.argv[1], int(sys.argv[2])))
link.sendall(json.dumps([socket.gethostname(), int(sys.argv[3])]).encode() + b"\\n")
time.sleep(600)
"""

# Like TVM's: late to listen, no SO_REUSEADDR, and every connection is a node.
CONTROLLER = """
import json, os, socket, sys, time
given = {name[9:]: value for name, value in os.environ.items() if name.startswith("DL_DISCO_")}
time.sleep(0.5)
server = socket.socket()
server.bind((given["HOST"], int(given["PORT"])))
server.listen()
links = [server.accept()[0] for _ in range(int(given["NUM_NODES"]) - 1)]
print(json.dumps(given | {"joined": [json.loads(link.makefile().readline()) for link in links]}))
sys.exit(int(sys.argv[1]) if sys.argv[1:] else 0)
"""

ENV = {"PYTHONPATH": f"{HOME}/disco"}
SRUN = "srun --dl-framework=tvm"
DRY_RUN = "dlrun --framework=tvm --dry-run --json"


def install(cluster):
    cluster.write("disco/tvm/exec/disco_remote_socket_session.py", REMOTE)
    return cluster.write("disco/controller.py", CONTROLLER)


def session(cluster, flags):
    result = cluster.run(f"{SRUN} {flags} python3 {install(cluster)}", env=ENV, check=True)
    return json.loads(result.stdout)


def test_nodes_join_in_order_and_end_with_the_script(cluster):
    seen = session(cluster, "-N4 --gpus-per-node=3 --dl-groups=6 --dl-master-port=23457")
    assert seen == {
        "HOST": cluster.config.address("n1"),
        "PORT": "23457",
        "NUM_NODES": "4",
        "NUM_WORKERS_PER_NODE": "3",
        "NUM_GROUPS": "6",
        "joined": [["n2", 3], ["n3", 3], ["n4", 3]],
    }


@pytest.mark.parametrize(("flags", "workers"), [("", 1), ("--gpus-per-node=3 --dl-trainers=2", 2)])
def test_workers_per_node(cluster, flags, workers):
    seen = session(cluster, f"-N2 -w n[1-2] {flags}")
    assert (seen["NUM_WORKERS_PER_NODE"], seen["NUM_GROUPS"]) == (str(workers), "1")
    assert seen["joined"] == [["n2", workers]]


@pytest.mark.parametrize(
    ("flags", "network"),
    [("-N1", "eth0"), ("-N2 --dl-iface=fast0", "fast0"), ("-N2 --dl-master-addr=n1", "eth0")],
)
def test_the_host_is_an_ipv4_literal(cluster, flags, network):
    assert session(cluster, f"-w n1 {flags}")["HOST"] == cluster.config.address("n1", network)


@pytest.mark.launcher
def test_nodes_started_one_by_one_may_meet_at_the_master_port(hosts):
    command = "dlrun --framework=tvm --nnodes=3 --master-addr=n1 --master-port=23457"
    script = install(hosts)
    nodes = [
        hosts.spawn(f"{command} --node-rank={rank} {script}", host, env=ENV)
        for rank, host in enumerate(["n1", "n3", "n2"])
    ]
    endings = [finish(node) for node in nodes]
    assert [code for code, _, _ in endings] == [0, 0, 0], endings
    assert json.loads(endings[0][1])["joined"] == [["n3", 1], ["n2", 1]]


def test_the_scripts_failure_is_the_jobs(cluster):
    result = cluster.run(f"{SRUN} -N2 -w n[1-2] python3 {install(cluster)} 7", env=ENV)
    assert result.returncode == 7
    assert "dlrun: rank 0 on n1 exited with code 7" in result.stderr


def test_a_script_that_opens_no_session_is_told_of_the_idle_nodes(cluster):
    result = cluster.run(f"{SRUN} -N3 python3 -c pass", check=True)
    assert "so 2 nodes ran nothing" in result.stderr


@pytest.mark.parametrize(
    ("flags", "program", "message"),
    [
        ("--dl-trainers=3 --dl-groups=4", "python3", "6 workers (3 on each of 2 nodes) cannot"),
        ("--gpus-per-node=2 --dl-groups=3", "python3", "give a --dl-groups that divides 4"),
        ("--ntasks-per-node=2", "python3", "has 2; give --dl-trainers=2 instead"),
        ("", "sh", "names none; give the program as 'python SCRIPT'"),
    ],
)
def test_refusals(cluster, flags, program, message):
    result = cluster.run(f"{SRUN} -N2 {flags} {program} -c 'print(1)'")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count(message) == 1, result.stderr


@pytest.mark.launcher
def test_remotes_get_the_scripts_interpreter_and_its_wrapper(hosts):
    flags = "--hosts=n1,n2 --master-addr=192.0.2.1 --master-port=23458 --trainers=2"
    command = ["env", "A=1", "/opt/bin/python3.12", "python_train.py", "--fast"]
    plan = json.loads(hosts.run(f"{DRY_RUN} {flags} {' '.join(command)}", check=True).stdout)
    module = ["-u", "-m", "tvm.exec.disco_remote_socket_session", "192.0.2.1", "23458", "2"]
    assert [(rank["role"], rank["argv"]) for rank in plan["ranks"]] == [
        ("controller", command),
        ("remote", command[:3] + module),
    ]


@pytest.mark.launcher
def test_ipv6_is_refused(hosts):
    result = hosts.run(f"{DRY_RUN} --hosts=n1,n2 --master-addr=2001:db8::1 train.py")
    assert result.returncode == 2
    assert "tvm speaks only IPv4, but node 0 is at 2001:db8::1" in result.stderr
