"""TVM Disco's SocketSession, on the real package."""

import pytest

# The workers import this from the working directory.
WHERE = """
import socket, tvm_ffi
tvm_ffi.register_global_func("where", socket.gethostname)
"""

SESSION = """
import os
from tvm.runtime import disco
counts = [int(os.environ[f"DL_DISCO_NUM_{n}"]) for n in ("NODES", "WORKERS_PER_NODE", "GROUPS")]
session = disco.SocketSession(*counts, os.environ["DL_DISCO_HOST"], int(os.environ["DL_DISCO_PORT"]))
"""


@pytest.fixture
def srun(cluster, python_of):
    def run(flags, script):
        words = ["srun", "--dl-framework=tvm", *flags.split(), python_of("tvm")]
        return cluster.run([*words, "-c", SESSION + script], timeout=300)

    return run


def test_every_worker_answers(run_example, python_of):
    options = {"trainers": 2, "groups": 2}
    stdout = run_example("tvm", python_of("tvm"), "tvm_disco.py", options=options)
    assert stdout == "4 workers on 2 nodes answered [0, 1, 2, 3]\n"


def test_nodes_have_slurms_order_and_end_with_a_script_that_never_shuts_down(cluster, srun):
    cluster.write("where.py", WHERE)
    script = """
session.import_python_module("where")
hosts = session.get_global_func("where")()
print(*(hosts.debug_get_from_remote(worker) for worker in range(3)))
"""
    result = srun("--nodelist=n[1-3] -N3", script)
    assert (result.returncode, result.stdout) == (0, "n1 n2 n3\n"), result.stderr


def test_a_killed_controller_is_blamed(srun):
    result = srun("--nodelist=n[1-2] -N2", "os.kill(os.getpid(), 9)")
    assert result.returncode == 137, result.stderr
    assert "dlrun: rank 0 on n1 was killed by SIGKILL" in result.stderr
