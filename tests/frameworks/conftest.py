"""Runs the examples in docs/examples on the real frameworks, on two sandbox nodes."""

import pytest
from examples import EXAMPLES, TIMEOUT

from front_ends import on_two_nodes
from sshd import start_sshd


@pytest.fixture(scope="session")
def ssh_cluster(cluster):
    start_sshd(cluster, ["n1", "n2"])
    return cluster


@pytest.fixture(params=["srun", "dlrun"])
def run_example(request, ssh_cluster):
    """Runs an example under each front end, and returns its stdout. See on_two_nodes."""

    def run(framework, python, example, env=None, **options):
        launch = on_two_nodes(request.param, framework=framework, **options)
        words = [*launch, *python.split(), f"{EXAMPLES}/{example}"]
        return ssh_cluster.run(words, env=env, timeout=TIMEOUT, check=True).stdout

    return run
