"""Paddle's two modes. Each has its own release, since the newest has no parameter server."""

import pytest
from examples import EXAMPLES, TIMEOUT

from etcd import Etcd
from grid_engine import qsub, start_grid_engine
from processes import finish
from sandbox import BUILD

TRAINED_ON_SERVERS = "2 trainers raised all rows on 2 servers\n"

# Rank 1 dies once, after the ranks have met.
FAILS_ONCE = f"""
import os, pathlib, runpy
from paddle.distributed import fleet

fleet.init(is_collective=True)
if fleet.worker_index() == 1 and not pathlib.Path("failed").exists():
    pathlib.Path("failed").touch()
    os._exit(3)
runpy.run_path("{EXAMPLES}/paddle_collective.py", run_name="__main__")
"""


@pytest.fixture
def ps_command(python_of):
    return f"{BUILD}/dlrun --framework=paddle-ps {python_of('paddle-ps')} {EXAMPLES}/paddle_ps.py"


def test_collective_training(run_example, python_of):
    output = run_example("paddle", python_of("paddle"), "paddle_collective.py", ranks=2)
    assert "4 ranks trained: equal weights on every rank\n" in output


def test_paddles_own_flags_meet_through_etcd_and_restart(hosts, python_of):
    flags = "--master=etcd://head:2379 --nnodes 2 --job_id demo --max_restart 1"
    program = f"{python_of('paddle')} {hosts.write('fails_once.py', FAILS_ONCE)}"
    with Etcd(hosts):
        line = f"dlrun --framework=paddle {flags} {program}"
        nodes = [hosts.spawn(line, host) for host in ("n1", "n2")]
        codes, outputs, errors = zip(*map(finish, nodes), strict=True)
    assert codes == (0, 0), errors
    assert "exited with code 3" in "".join(errors)
    assert "2 ranks trained: equal weights on every rank\n" in "".join(outputs)


def test_parameter_servers(run_example, python_of):
    assert TRAINED_ON_SERVERS in run_example("paddle-ps", python_of("paddle-ps"), "paddle_ps.py")


@pytest.mark.parametrize("processes", [2, 4], ids=["one a host", "one a role"])
def test_parameter_servers_from_mpirun(ssh_cluster, ps_command, processes):
    slots = processes // 2
    line = f"mpirun.openmpi --host n1:{slots},n2:{slots} -n {processes} {ps_command}"
    assert TRAINED_ON_SERVERS in ssh_cluster.run(line, timeout=TIMEOUT, check=True).stdout


def test_parameter_servers_from_a_grid_engine_job(make_cluster, ps_command):
    grid = make_cluster(gpus=(0, 0), slurm=False)
    start_grid_engine(grid)
    job = qsub(grid, "-pe each1 2", f"{ps_command}\n")
    assert job.returncode == 0, job.stderr
    assert TRAINED_ON_SERVERS in job.stdout
