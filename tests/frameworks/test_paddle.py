"""Paddle's two modes. Each has its own release, since the newest has no parameter server."""

from sandbox import CHECKOUT

TRAINED_ON_SERVERS = "2 trainers raised all rows on 2 servers\n"


def test_collective_training(run_example, python_of):
    output = run_example("paddle", python_of("paddle"), "paddle_collective.py", ranks=1)
    assert "2 ranks trained: equal weights on every rank\n" in output


def test_parameter_servers(run_example, python_of):
    assert TRAINED_ON_SERVERS in run_example("paddle-ps", python_of("paddle-ps"), "paddle_ps.py")


def test_parameter_servers_from_mpirun(ssh_cluster, python_of):
    mpirun = "mpirun.openmpi -x PATH --host n1:2,n2:2 -n 4"
    program = f"{python_of('paddle-ps')} {CHECKOUT}/docs/examples/paddle_ps.py"
    line = f"{mpirun} dlrun --framework=paddle-ps {program}"
    assert TRAINED_ON_SERVERS in ssh_cluster.run(line, timeout=600, check=True).stdout
