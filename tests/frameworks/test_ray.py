"""Real Ray. It runs only in the sandbox, which has no route to the hosts that it would ask."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from examples import EXAMPLES, TIMEOUT

from processes import assert_nothing_left, await_lines, finish

SRUN = "srun --dl-framework=ray --mem=2G"


@pytest.fixture(scope="module")
def python(python_of):
    return python_of("ray")


@pytest.fixture(autouse=True)
def _nothing_left(cluster):
    yield
    assert_nothing_left(cluster)
    for node in cluster.config.nodes:
        assert list(cluster.outside("/tmp", node).glob("*ray*")) == []


@pytest.mark.parametrize(
    "launch",
    [f"{SRUN} {{}}", "salloc --mem=2G {} dlrun --framework=ray"],
    ids=["srun", "dlrun"],
)
def test_an_actor_on_every_gpu(cluster, python, launch):
    line = f"{launch.format('-N4 --gpus-per-node=2 -c2')} {python} {EXAMPLES}/ray_actors.py"
    result = cluster.run(line, timeout=TIMEOUT, check=True)
    assert "8 actors: n1:0 n1:1 n2:0 n2:1 n3:0 n3:1 n4:0 n4:1\n" in result.stdout


DESCRIBE = """
import json, os, ray, sys
nodes_at_start = len(ray.init() and ray.nodes())
actors = ray.get(ray.remote(lambda: dict(os.environ)).remote())
print(json.dumps([nodes_at_start, ray.cluster_resources(), actors, os.environ["RAY_ADDRESS"]]))
sys.exit(int(sys.argv[1]))
"""


def describe(cluster, line, **options):
    result = cluster.run(line, timeout=TIMEOUT, **options)
    described = [line for line in result.stdout.splitlines() if line.startswith("[")]
    assert len(described) == 1, result.stderr
    return result, *json.loads(described[0])


def test_a_script_runs_once_on_the_steps_own_resources(cluster, python):
    cluster.write("describe.py", DESCRIBE)
    cluster.write("run.sh", "#!/bin/sh\nsleep 600 &\npython describe.py 7\n", mode=0o755)
    line = f"PATH={Path(python).parent}:$PATH RANK=9 {SRUN} -N2 --gpus-per-node=3 -c2"
    line += " ./run.sh --language python"
    result, nodes, resources, actors, _ = describe(cluster, line)
    assert (result.returncode, nodes) == (7, 2)
    assert (resources["CPU"], resources["GPU"]) == (4, 6)
    assert resources["memory"] + resources["object_store_memory"] == pytest.approx(4 << 30, 0.01)
    assert not {"RANK", "WORLD_SIZE", "MASTER_ADDR", "DL_RAY_TOKEN", "DL_PROBE"} & actors.keys()
    assert "dlrun: Ray has 2 CPUs for 3 GPUs on n1" in result.stderr
    assert "dlrun: rank 0 on n1 exited with code 7" in result.stderr
    assert "grace" not in result.stderr


def test_two_jobs_share_their_nodes(cluster, python, request):
    cluster.write("describe.py", DESCRIBE)
    line = f"{SRUN} -N2 -w n1,n2 --gpus-per-node=1 -c1 {python} describe.py 0"
    for _ in range(request.config.getoption("--ray-pairs")):
        with ThreadPoolExecutor(2) as pool:
            jobs = list(pool.map(lambda _: describe(cluster, line, check=True), range(2)))
        assert [(nodes, resources["GPU"]) for _, nodes, resources, *_ in jobs] == [(2, 2)] * 2
        assert jobs[0][-1] != jobs[1][-1]
        assert_nothing_left(cluster)


def test_one_node_asks_no_host_outside(cluster, python):
    """Ray's agent points a datagram socket outside to learn its address, but sends nothing."""
    cluster.write("describe.py", DESCRIBE)
    trace = "strace -f -qq -yy --seccomp-bpf -e trace=connect,sendto -o trace"
    result, nodes, *_ = describe(cluster, f"{trace} dlrun --framework=ray {python} describe.py 0")
    assert (result.returncode, nodes) == (0, 1)
    assert "grace" not in result.stderr
    calls = [line for line in cluster.read("trace").splitlines() if "AF_INET" in line]
    outside = [line for line in calls if not re.search(r'"(::ffff:)?127\.|"::1"', line)]
    assert len(calls) > 10
    assert [line for line in outside if not re.search(r"connect\(\d+<UDP", line)] == []


WAITS = """
import os, ray, signal, sys, time
ray.init()
def save(*_):
    time.sleep(2)
    print("saved", ray.get(ray.remote(lambda: 6 * 7).remote()))
    sys.exit(0)
signal.signal(signal.SIGTERM, save if sys.argv[1] == "saves" else signal.SIG_DFL)
print(os.environ["RAY_ADDRESS"])
while True:
    time.sleep(1)
"""


def start_waiting(cluster, python, manner):
    cluster.write("waits.py", WAITS)
    job = cluster.spawn(f"exec {SRUN} -N2 -w n1,n2 {python} waits.py {manner}")
    return job, await_lines(job, 1)[0].strip()


def test_ray_outlasts_a_driver_that_saves_and_wants_its_token(cluster, python):
    job, address = start_waiting(cluster, python, "saves")
    stranger = f"{Path(python).with_name('ray')} health-check --address={address}"
    token = "RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=$(ls /tmp/dlrun-ray-*/token)"
    assert cluster.run(f"{token} {stranger}", "n2").returncode == 0
    assert cluster.run(stranger, "n2").returncode != 0
    cluster.run("kill -TERM $(pgrep --ns $$ --nslist net --oldest --exact dlrun)", check=True)
    _, stdout, stderr = finish(job)
    assert "saved 42\n" in stdout, stderr
    assert "grace" not in stderr


@pytest.mark.parametrize(("host", "daemon", "rank"), [("n2", "raylet", 2), ("n1", "gcs_server", 1)])
def test_a_lost_node_is_named(cluster, python, host, daemon, rank):
    job, _ = start_waiting(cluster, python, "dies")
    cluster.run(f"kill -KILL $(pgrep --ns $$ --nslist net --exact {daemon})", host, check=True)
    code, _, stderr = finish(job)
    assert code == 1
    assert f"lost Ray's node on {host}: its {daemon} has ended" in stderr
    assert re.findall(r"^dlrun: rank (\d) on (n\d)", stderr, re.M) == [(str(rank), host)]


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("-N2 python3 -c 1", 1, "has no module ray; activate Ray's environment first"),
        ("-N2 --ntasks-per-node=2 python3 -c 1", 2, "leave out --ntasks, --ntasks-per-node"),
        ("--export=ALL,RAY_TMPDIR=/etc/ray PYTHON -c 1", 1, "set RAY_TMPDIR to another"),
        ("--export=ALL,DL_RAY_FLAGS=--gups PYTHON -c 1", 1, "No such option"),
    ],
)
def test_a_cluster_that_cannot_start_fails_with_the_reason(cluster, python, words, code, message):
    result = cluster.run(f"{SRUN} {words.replace('PYTHON', python)}", timeout=TIMEOUT)
    assert result.returncode == code
    assert message in result.stderr
