"""The real torchrun and dlrun on the same command lines, and dlrun under torchrun's variables."""

import json
import re
from itertools import islice
from pathlib import Path

import pytest

from campaigns.torchrun_lines import lines
from processes import finish

pytestmark = pytest.mark.launcher

DOCS = Path(__file__).resolve().parents[3] / "docs/from-torchrun.md"

# Each of these is a row of the table in the docs, and each must show in some case below.
ALLOWED = {
    "DL_DEFAULTS",
    "DL_LOCAL_INDEX",
    "DL_PROBE",
    "DL_ROLE",
    "PYTHONPATH",
    "GLOO_SOCKET_IFNAME",
    "MASTER_ADDR",
    "MASTER_PORT",
    "NODE_RANK",
    "PYTHONUNBUFFERED",
    "TORCHELASTIC_ERROR_FILE",
    "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_USE_AGENT_STORE",
    "CUDA_DEVICE_ORDER",
}
# These may differ only where the launcher chooses the value.
CHOSEN_UNLESS = {
    "MASTER_ADDR": "master.addr",
    "MASTER_PORT": "master.port",
    "TORCHELASTIC_RUN_ID": "rdzv.id",
}

WORKER = """#!/usr/bin/python3
import json, os, sys
rank = os.environ["RANK"]
with open(f"seen/{rank}", "w") as file:
    json.dump({"argv": sys.orig_argv, "env": dict(os.environ)}, file)
os.write(1, f"out of {rank}\\n".encode())
os.write(2, f"err of {rank}\\n".encode())
"""

ODD = """'' 'a b' --nnodes=9 -m --help --lr_decay=1 '$HOME' '*' 'é\n' -- -x"""
ONE = ["n1"]
CASES = {
    "underscores": (ONE, f"--standalone --nproc_per_node 2 --role=actor worker.py {ODD}"),
    "variables": (ONE, "-m worker x", "PET_NPROC_PER_NODE=cpu PET_MASTER_PORT=29611 PET_ROLE=pet"),
    "virtual": (
        ONE,
        "--nproc-per-node=2 --virtual-local-rank --no-python ./worker.py x",
        "CUDA_VISIBLE_DEVICES=3,5 OMP_NUM_THREADS=3",
    ),
    "logs": (
        ONE,
        "--nproc-per-node=3 --log-dir=logs -r 0:1 -t 1:3,2:3 --local-ranks-filter=0,1 worker.py",
    ),
    "static": (
        ["n1", "n2"],
        "--nnodes=2 --node_rank={node} --master-addr=n1 --master_port=29612 "
        "--nproc-per-node=2 worker.py",
    ),
    "c10d": (
        ["n1", "n2"],
        "--nnodes 2 --rdzv_backend=c10d --rdzv-endpoint=n1:29613 --rdzv-id=job7 worker.py",
    ),
}


def launch(hosts, launcher, nodes, arguments, variables=""):
    """What each rank saw, the ranks' lines on the console, and each log by its last two names."""
    hosts.write("worker.py", WORKER, mode=0o755)
    hosts.run("rm -rf seen logs; mkdir seen", check=True)
    line = f"PYTHON_EXEC=/usr/bin/python3 {variables} {launcher} {arguments}"
    started = [hosts.spawn(line.format(node=i), node) for i, node in enumerate(nodes)]
    console = []
    for code, stdout, stderr in map(finish, started):
        assert code == 0, stderr
        console.append(
            sorted(re.findall(r".*(?:out|err) of \d+", text)) for text in (stdout, stderr)
        )
    ranks = {path.name: json.loads(path.read_text()) for path in hosts.outside("seen").iterdir()}
    logs = {
        path.parts[-3:]: path.read_text() for path in hosts.outside("logs").glob("*/*/*/std*.log")
    }
    return ranks, [list(streams) for streams in console], logs


def test_workers_see_the_same(hosts, torch_python):
    seen = set()
    for name, case in CASES.items():
        theirs, their_console, their_logs = launch(
            hosts, f"{torch_python} -m torch.distributed.run", *case
        )
        ours, our_console, our_logs = launch(hosts, "dlrun", *case)
        assert ours.keys() == theirs.keys() != set(), name
        assert our_console == their_console, name
        assert their_logs.items() <= our_logs.items(), name
        assert bool(their_logs) == (name == "logs")
        typed = " ".join(case[1:]).lower()
        fixed = {variable for variable, flag in CHOSEN_UNLESS.items() if re.search(flag, typed)}
        for rank, own in ours.items():
            assert own["argv"] == theirs[rank]["argv"], name
            differing = dict(own["env"].items() ^ theirs[rank]["env"].items())
            differing.pop("_", None)  # The shell's name for the launcher.
            assert {k: v for k, v in differing.items() if k not in ALLOWED - fixed} == {}, name
            seen |= differing.keys()
    assert seen == ALLOWED


def launch_on_two(hosts, launcher, nodes):
    """What each rank saw."""
    hosts.write("worker.py", WORKER, mode=0o755)
    hosts.run("rm -rf seen; mkdir seen", check=True)
    started = [
        hosts.spawn(f"PYTHON_EXEC=/usr/bin/python3 {variables} {launcher} {arguments}", f"n{i + 1}")
        for i, (variables, arguments) in enumerate(nodes)
    ]
    for code, _, stderr in [finish(process) for process in started]:
        assert code == 0, f"{launcher} on {nodes}:\n{stderr}"
    return {path.name: json.loads(path.read_text()) for path in hosts.outside("seen").iterdir()}


def test_generated_lines_for_two_nodes(hosts, torch_python, pytestconfig):
    cases = lines(pytestconfig.getoption("seed"))
    for nodes, fixed in islice(cases, pytestconfig.getoption("lines")):
        theirs = launch_on_two(hosts, f"{torch_python} -m torch.distributed.run", nodes)
        ours = launch_on_two(hosts, "dlrun", nodes)
        assert ours.keys() == theirs.keys() != set(), nodes
        for rank, own in ours.items():
            assert own["argv"] == theirs[rank]["argv"], nodes
            differing = dict(own["env"].items() ^ theirs[rank]["env"].items()).keys() - {"_"}
            assert differing <= ALLOWED - fixed, nodes


# The cases of PyTorch's own tests of its launcher that start workers, with their counts.
@pytest.mark.parametrize(
    ("line", "ranks"),
    [
        (
            "dlrun --nnodes=1 --nproc-per-node=2 --monitor-interval=1 "
            "--start-method=spawn worker.py",
            2,
        ),
        (
            "dlrun --nnodes=1 --nproc-per-node=2 --master-addr=localhost "
            "--master-port=29616 --node-rank=0 worker.py",
            2,
        ),
        (
            "PET_NNODES=1 PET_NPROC_PER_NODE=2 PET_START_METHOD=spawn "
            "PET_NO_PYTHON=1 dlrun ./worker.py",
            2,
        ),
        ("dlrun --nproc-per-node=2 --run-path worker.py", 2),
        (
            "dlrun --standalone --nnodes=1 --nproc-per-node=2 "
            "--rdzv-backend=c10d --rdzv-id=x worker.py",
            2,
        ),
        ("CUDA_VISIBLE_DEVICES=0,1,2 dlrun --nproc-per-node=auto worker.py", 3),
        ("CUDA_VISIBLE_DEVICES=0,1,2 dlrun --nproc-per-node=gpu worker.py", 3),
        (
            "dlrun --nnodes=1:2 --nproc-per-node=2 --rdzv-backend=c10d "
            "--rdzv-endpoint=localhost:29617 "
            """--rdzv-conf="'join_timeout=5,last_call_timeout=1,timeout=5'" worker.py""",
            2,
        ),
        ("dlrun --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=localhost:0 worker.py", 2),
        ("dlrun --no-python --module worker", 0),
        ("dlrun --nproc-per-node=unknown worker.py", 0),
    ],
)
def test_pytorchs_own_cases(hosts, line, ranks):
    hosts.write("worker.py", WORKER, mode=0o755)
    result = hosts.run(f"rm -rf seen; mkdir seen; {line}", "n1")
    assert result.returncode == (0 if ranks else 2), result.stderr
    assert {path.name for path in hosts.outside("seen").iterdir()} == set(map(str, range(ranks)))


def test_the_docs_list_the_allowed_differences():
    rows = re.findall(r"^\| (`[A-Z].*?) \|", DOCS.read_text(), re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == ALLOWED


REPORT = "sh -c 'echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $MASTER_PORT'"


def test_under_torchrun_which_holds_the_master_port_and_restarts(hosts, torch_python):
    rank = "echo $RANK/$WORLD_SIZE $MASTER_PORT >> ran; [ $RANK = 0 ] || ! mkdir failed-once"
    result = hosts.run(
        f"rm -rf ran failed-once; {torch_python} -m torch.distributed.run --master-port=29614 "
        f"--nproc-per-node=2 --max-restarts=1 --no-python dlrun sh -c '{rank}'",
        "n1",
        check=True,
    )
    assert result.stderr.count("dlrun: rank 1 on n1 exited with code 1") == 1
    ranks, ports = zip(*(line.split() for line in hosts.read("ran").splitlines()), strict=True)
    assert sorted(ranks[-2:]) == ["0/2", "1/2"]
    assert "29614" not in ports


@pytest.mark.parametrize("has_local_rank", [True, False])
def test_under_a_hand_written_wrapper(hosts, has_local_rank):
    started = []
    for rank, (node, local) in enumerate([("n1", 0), ("n1", 1), ("n2", 0)]):
        env = {"RANK": str(rank), "WORLD_SIZE": "3", "MASTER_ADDR": "n1", "MASTER_PORT": "29615"}
        env |= {"LOCAL_RANK": str(local)} if has_local_rank else {}
        started.append(hosts.spawn(f"dlrun {REPORT}", node, env=env))
    results = [finish(process)[:2] for process in started]
    assert results == [(0, "0/3 0/2 29615\n"), (0, "1/3 1/2 29615\n"), (0, "2/3 0/1 29615\n")]


def test_a_ranks_own_variables_are_not_a_cluster(hosts):
    inner = f"[ $RANK = 0 ] || dlrun --nproc-per-node=3 {REPORT}"
    output = hosts.run(["dlrun", "--nproc-per-node=2", "sh", "-c", inner], check=True).stdout
    assert sorted(line.split()[0] for line in output.splitlines()) == ["0/3", "1/3", "2/3"]
