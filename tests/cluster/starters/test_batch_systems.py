"""PBS and LSF, from their documented variables. Their starters are stand-ins that use ssh."""

import pytest

from conftest import BUILD as BUILD_OUTSIDE
from sandbox import BUILD, HOME, Config, Sandbox
from sshd import start_sshd

pytestmark = pytest.mark.launcher

# Like the real ones, they pass on no input and no variables, and only blaunch has a shell.
STAND_INS = {
    "pbs_tmrsh": 'host=$1; shift; exec ssh -n "$host" "${@@Q}"',
    "pbsdsh": """[[ $1 == -n && $3 == -- ]] || exit 1
        host=$(sed -n "$(($2 + 1))p" "$PBS_NODEFILE"); shift 3; ssh -n "$host" "${@@Q}"; exit 0""",
    "blaunch": '[[ $1 == -n ]] && exec ssh "$@"',
}
PBS = {"PBS_JOBID": "7.head", "PBS_NODEFILE": f"{HOME}/nodes"}
LSF = {"LSB_JOBID": "7", "LSB_MCPU_HOSTS": "n1 2 n2 1 "}


@pytest.fixture(scope="module")
def batch():
    with Sandbox(Config(gpus=(0, 0, 0), slurm=False, shares={"build": BUILD_OUTSIDE})) as cluster:
        start_sshd(cluster, ["n2"])
        for name, script in STAND_INS.items():
            cluster.write(f"{name}/{name}", f"#!/bin/bash\n{script}\n", mode=0o755)
        cluster.write("nodes", "n1\nn1\nn2\n")
        cluster.write("a job's directory/probe", "echo $RANK $(hostname) $PBS_JOBID$LSB_JOBID $A")
        yield cluster


def run_job(batch, starter, variables, *command):
    env = variables | {"PATH": f"{HOME}/{starter}:{BUILD}:/usr/bin", "A": "mine"}
    argv = ["dlrun", "--bind=none", "--explain", *command]
    return batch.run(argv, "n1", env=env, cwd=f"{HOME}/a job's directory")


@pytest.mark.parametrize(
    ("starter", "variables", "job"),
    [
        ("pbs_tmrsh", PBS, "PBS job 7.head"),
        ("pbsdsh", PBS, "PBS job 7.head"),
        ("ssh", PBS, "PBS job 7.head"),
        ("blaunch", LSF, "LSF job 7"),
    ],
)
def test_each_slot_gets_a_rank(batch, starter, variables, job):
    result = run_job(batch, starter, variables, "sh", "probe")
    assert result.returncode == 0, result.stderr
    assert f"dlrun: running on 2 hosts of {job}, through {starter}\n" in result.stderr
    assert sorted(result.stdout.splitlines()) == [
        f"{rank} {host} {job.split()[-1]} mine" for rank, host in enumerate(["n1", "n1", "n2"])
    ]


def test_no_file_holds_the_secret_once_the_ranks_run(batch):
    result = run_job(batch, "pbs_tmrsh", PBS, "ls", "-A")
    assert result.stdout == "probe\n" * 3


def test_a_starter_that_fails_with_code_0_ends_the_job(batch):
    variables = PBS | {"PBS_NODEFILE": batch.write("with-n3", "n1\nn3\n")}
    result = run_job(batch, "pbsdsh", variables, "true")
    assert result.returncode == 125
    assert "dlrun: could not start dlrun on n3: pbsdsh exited" in result.stderr
    assert batch.run(["ls", "-A", "a job's directory"]).stdout == "probe\n"
