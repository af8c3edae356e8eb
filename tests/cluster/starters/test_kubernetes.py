"""Pods as Kubernetes and Kubeflow document them: a host name, a hosts file and variables.

No Kubernetes runs here. Each pod is a sandbox host under a name of its own.
"""

import pytest

from processes import finish
from sandbox.config import USER

pytestmark = pytest.mark.launcher

REPORT = "sh -c 'echo $RANK/$WORLD_SIZE $LOCAL_RANK $MASTER_ADDR:$MASTER_PORT'"
DOMAIN = "trainers.default.svc.cluster.local"


def run_pods(hosts, flags, variables, domain=DOMAIN):
    """Runs the pods fit-0 and fit-1, and returns each one's exit code, lines and stderr."""
    nodes = ["n1", "n2"]
    # The other pod's entry stands in for the headless Service.
    entries = [
        f"{hosts.config.address(node)} {f'fit-{index}.{domain}' if domain else ''} fit-{index}\n"
        for index, node in enumerate(nodes)
    ]
    hosts_file = hosts.write("pod-hosts", "127.0.0.1 localhost\n" + "".join(entries))
    pods = []
    for index, node in enumerate(nodes):
        script = (
            f"hostname fit-{index} && mount --bind {hosts_file} /etc/hosts && "
            f"exec setpriv --reuid={USER} --regid={USER} --init-groups dlrun {flags} {REPORT}"
        )
        env = {name: value.format(index=index) for name, value in variables.items()}
        command = ["unshare", "--uts", "--mount", "sh", "-c", script]
        pods.append(hosts.spawn(command, node, env=env, root=True))
    return [(code, sorted(out.splitlines()), err) for code, out, err in map(finish, pods)]


def assert_two_ranks_each(pods, master):
    assert [(code, lines) for code, lines, _ in pods] == [
        (0, [f"0/4 0 {master}", f"1/4 1 {master}"]),
        (0, [f"2/4 0 {master}", f"3/4 1 {master}"]),
    ], pods


INDEXED = {"JOB_COMPLETION_INDEX": "{index}"}


def test_an_indexed_job_finds_pod_0_by_its_subdomain(hosts):
    pods = run_pods(hosts, "--nnodes=2 --nproc-per-node=2", INDEXED)
    assert_two_ranks_each(pods, f"fit-0.{DOMAIN}:29500")


@pytest.mark.parametrize("flag", ["--master-addr=fit-0", "--rdzv-endpoint=fit-0:29500"])
def test_without_a_subdomain_an_address_serves(hosts, flag):
    pods = run_pods(hosts, f"--nnodes=2 --nproc-per-node=2 --master-port=29500 {flag}", INDEXED, "")
    assert_two_ranks_each(pods, "fit-0:29500")


@pytest.mark.parametrize(
    ("flags", "remedy"), [("", "give --nnodes with its completions"), ("--nnodes=2", "a subdomain")]
)
def test_pods_never_train_alone_by_mistake(hosts, flags, remedy):
    for code, lines, errors in run_pods(hosts, flags, INDEXED, ""):
        assert (code, lines) == (2, [])
        assert remedy in errors


def test_kubeflow_trainer(hosts):
    variables = INDEXED | {
        "PET_NNODES": "2",
        "PET_NPROC_PER_NODE": "2",
        "PET_NODE_RANK": "{index}",
        "PET_MASTER_ADDR": f"fit-0.{DOMAIN}",
        "PET_MASTER_PORT": "29501",
    }
    assert_two_ranks_each(run_pods(hosts, "", variables), f"fit-0.{DOMAIN}:29501")


def test_a_pytorchjob_numbers_its_pods_with_rank(hosts):
    variables = {
        "RANK": "{index}",
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "fit-0",
        "MASTER_PORT": "23456",
    }
    assert_two_ranks_each(run_pods(hosts, "--nproc-per-node=2", variables), "fit-0:23456")
