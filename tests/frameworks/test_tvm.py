"""TVM Disco's SocketSession, on the real package."""

import pytest
from examples import TIMEOUT, packages_of

# The workers import this from the working directory.
WHERE = """
import socket, tvm_ffi
tvm_ffi.register_global_func("where", socket.gethostname)
"""

SESSION = """
import os
from tvm.runtime import disco
counts = [int(os.environ[f"DL_DISCO_NUM_{n}"]) for n in ("NODES", "WORKERS_PER_NODE", "GROUPS")]
host, port = os.environ["DL_DISCO_HOST"], int(os.environ["DL_DISCO_PORT"])
session = disco.SocketSession(*counts, host, port)
"""


@pytest.fixture
def python(python_of):
    """PyPI's wheels load Disco's library only after they have tried to import Disco."""
    path = python_of("tvm")
    site = packages_of(path)
    libraries = f"{site}/tvm_ffi/lib/libtvm_ffi.so:{site}/tvm/lib/libtvm_runtime_extra.so"
    return f"env LD_PRELOAD={libraries} {path}"


@pytest.fixture
def srun(cluster, python):
    def run(flags, script):
        words = ["srun", "--dl-framework=tvm", *flags.split(), *python.split()]
        return cluster.run([*words, "-c", SESSION + script], timeout=TIMEOUT)

    return run


def test_every_worker_answers(run_example, python):
    stdout = run_example("tvm", python, "tvm_disco.py", trainers=2, groups=2)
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
