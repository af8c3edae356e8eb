"""Sandbox clusters with the plugin that ./dev built, and the programs to run on them."""

import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import sandbox
from batch_jobs import PREEMPTION
from processes import end_what_is_left
from sandbox import Config, Plugin, Sandbox
from sshd import start_sshd

REPO = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("DEV_BUILD_DIR", REPO / "build"))


def pytest_addoption(parser):
    parser.addoption("--faults", type=int, default=1, help="the fault campaign's least size")
    parser.addoption("--disturbances", type=int, default=0, help="the differential campaign's size")
    parser.addoption("--longest", type=int, default=18, help="its longest disturbance, in seconds")
    parser.addoption("--cut", type=int, default=15, help="seconds of silence under real training")
    parser.addoption("--steps", type=int, default=20, help="the load test's steps back to back")
    parser.addoption("--at-once", type=int, default=8, help="the load test's steps at once")
    parser.addoption("--requests", type=int, default=12, help="the GPU sweep's size in each mode")
    parser.addoption("--lines", type=int, default=4, help="command lines to compare with torchrun")
    parser.addoption("--culprits", type=int, default=2, help="the faults to plant in real training")
    parser.addoption("--samples", type=int, default=0, help="samples for each slowdown")
    parser.addoption("--requeues", type=int, default=3, help="nodes to fail, and requeues to cut")
    parser.addoption("--ray-pairs", type=int, default=1, help="times that two Rays share nodes")
    parser.addoption("--pyxis", type=Path, help="a prefix with the real pyxis and enroot")
    parser.addoption("--seed", type=int, default=1, help="the campaigns' seed")
    parser.addoption(
        "--job-option", action="append", default=[], help="NAME=VALUE for the campaign's jobs"
    )


def pytest_report_header():
    return "Slurm {}.{:02}, build in {}".format(*sandbox.slurm_version(), BUILD)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--samples"):
        long = [item for item in items if item.get_closest_marker("campaign")]
        config.hook.pytest_deselected(items=long)
        items[:] = [item for item in items if item not in long]
    for item in items:
        if "torch_python" in item.fixturenames:
            item.add_marker(pytest.mark.torch)
        if "tools" in item.fixturenames:  # The other releases' roots have no Python environments.
            item.add_marker(pytest.mark.launcher)


@pytest.fixture(scope="session")
def slurm_version():
    """The release under test, such as (22, 5)."""
    return sandbox.slurm_version()


@pytest.fixture(scope="session")
def plugin():
    """The plugin as `optional`, with no arguments. Vary it with dataclasses.replace."""
    return Plugin(BUILD / "spank_dl.so")


@pytest.fixture(scope="session")
def python_of():
    """The Python that has .ci/requirements/NAME.txt, at a path that is the same in a sandbox."""

    def find(name):
        env = subprocess.check_output([REPO / ".ci/python-env", name], text=True).strip()
        return f"{env}/bin/python"

    return find


@pytest.fixture(scope="session")
def torch_python(python_of):
    return python_of("torch")


@pytest.fixture(scope="session")
def tools(python_of):
    """The directory with py-spy, and with a Python that has tqdm, Hydra and submitit."""
    return Path(python_of("workflows")).parent


@pytest.fixture(scope="session")
def cluster(plugin):
    """Four nodes with 8 GPUs each and the plugin loaded, shared by all tests."""
    with Sandbox(Config(plugin=plugin, shares={"build": BUILD})) as shared:
        yield shared


@pytest.fixture(autouse=True)
def _restore_cluster(request):
    """After a test on `cluster`: no jobs, the usual plugstack.conf, and every node in service."""
    shared = request.getfixturevalue("cluster") if "cluster" in request.fixturenames else None
    yield
    if shared:
        shared.cancel_jobs()
        shared.set_plugin(shared.config.plugin)
        lost = shared.run("sinfo --noheader --list-reasons --format='%N: %E'", check=True).stdout
        if lost:
            logs = shared.logs()
            shared.run("scontrol update NodeName=ALL State=RESUME", root=True)
            pytest.fail(f"the test took nodes out of service:\n{lost}\n{logs}")


@pytest.fixture
def make_cluster(plugin):
    """Starts sandboxes that last for one test. Takes Config's fields; the plugin is loaded."""
    with ExitStack() as stack:

        def make(**options):
            defaults = {"plugin": plugin, "shares": {"build": BUILD}}
            return stack.enter_context(Sandbox(Config(**(defaults | options))))

        yield make


@pytest.fixture(scope="session")
def _preemptible(plugin):
    config = Config((0, 0, 0, 0), plugin=plugin, shares={"build": BUILD}, slurm_conf=PREEMPTION)
    with Sandbox(config) as shared:
        yield shared


@pytest.fixture
def preemptible(_preemptible):
    """Four nodes with no GPU, on which a job can be pre-empted, and a test may take nodes down."""
    yield _preemptible
    _preemptible.cancel_jobs()
    _preemptible.set_plugin(_preemptible.config.plugin)
    _preemptible.run("scontrol update NodeName=ALL State=RESUME", root=True)


@pytest.fixture(scope="session")
def ssh_hosts():
    """The hosts head and n1 to n3, with no Slurm, and an sshd on each node."""
    with Sandbox(Config(gpus=(0, 0, 0), slurm=False, shares={"build": BUILD})) as shared:
        start_sshd(shared)
        yield shared


@pytest.fixture(scope="session")
def _bare_hosts():
    with Sandbox(Config(gpus=(0, 0, 0), slurm=False, shares={"build": BUILD})) as shared:
        yield shared


@pytest.fixture
def hosts(_bare_hosts):
    """The hosts head and n1 to n3, with no Slurm. A test must leave no process on them."""
    yield _bare_hosts
    end_what_is_left(_bare_hosts)
