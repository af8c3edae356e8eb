"""Runs the examples in docs/examples on the real frameworks, on two sandbox nodes."""

import subprocess
from pathlib import Path

import pytest

from sandbox import CHECKOUT
from sshd import start_sshd

REPO = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def python_of():
    """The Python of the environment that .ci/requirements/NAME.txt describes."""

    def find(name):
        env = subprocess.check_output([REPO / ".ci/python-env", name], text=True).strip()
        return f"{env}/bin/python"

    return find


@pytest.fixture(scope="session")
def ssh_cluster(cluster):
    start_sshd(cluster, ["n1", "n2"])
    return cluster


@pytest.fixture(params=["srun", "dlrun"])
def run_example(request, ssh_cluster):
    """Runs an example under each front end, and returns its stdout.

    `options` are ours, such as {"servers": 1}. `ranks` is the count on each node, where the
    framework does not choose it.
    """

    def run(framework, python, example, *arguments, options=None, ranks=None, env=None):
        settings = {"framework": framework, **(options or {})}
        if request.param == "srun":
            words = ["srun", "-N2", *(f"--dl-{name}={value}" for name, value in settings.items())]
            words += [f"--ntasks-per-node={ranks}"] if ranks else []
        else:
            words = [
                "dlrun",
                "--hosts=n1,n2",
                *(f"--{name}={value}" for name, value in settings.items()),
            ]
            words += [f"--nproc-per-node={ranks}"] if ranks else []
        program = [python, f"{CHECKOUT}/docs/examples/{example}", *arguments]
        return ssh_cluster.run([*words, *program], env=env, timeout=600, check=True).stdout

    return run
