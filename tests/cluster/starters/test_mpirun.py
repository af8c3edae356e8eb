"""dlrun under the real mpirun of Open MPI and of MPICH, which reach the hosts through sshd."""

import os
from collections import Counter

import pytest

from conftest import BUILD
from processes import assert_nothing_left
from sandbox import CHECKOUT, Config, Sandbox
from sshd import start_sshd

pytestmark = pytest.mark.launcher

# By default Open MPI waits two seconds after a failure.
OPEN_MPI = "mpirun.openmpi -x PATH --mca odls_base_sigkill_timeout 0 --mca btl self,tcp --host"
HYDRA = "mpiexec.hydra -genv UCX_TLS tcp,self -hosts"
HYDRA_PORT = HYDRA.replace(" ", " -pmi-port ", 1)
IDS = {OPEN_MPI: "openmpi", HYDRA: "hydra", HYDRA_PORT: "hydra-port"}
both = pytest.mark.parametrize("mpirun", [OPEN_MPI, HYDRA], ids=IDS.get)
all_three = pytest.mark.parametrize("mpirun", IDS, ids=IDS.get)

EVEN = "n1:1,n2:1 -n 2"
UNEVEN = "n1:2,n2:1 -n 3"
REPORT = "sh -c 'echo $(hostname) $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $MASTER_ADDR'"


@pytest.fixture(scope="module")
def _site():
    config = Config(gpus=(0, 0, 0), slurm=False, loopback_names={"n1"}, shares={"build": BUILD})
    with Sandbox(config) as shared:
        start_sshd(shared)
        yield shared


@pytest.fixture
def site(_site):
    yield _site
    assert_nothing_left(_site)
    assert ".dlrun" not in _site.run("ls -A", check=True).stdout


def lines(result):
    assert result.returncode == 0, result.stderr
    return sorted(result.stdout.splitlines())


@both
def test_ddp_trains(site, mpirun, torch_python):
    line = f"{mpirun} {EVEN} dlrun {torch_python} {CHECKOUT}/docs/examples/torch_ddp.py"
    output = site.run(line, timeout=300, check=True).stdout
    assert output.startswith("2 ranks on 2 hosts trained with gloo")


@both
def test_one_process_on_each_host_is_its_agent(site, mpirun):
    rank = "echo $(hostname) $RANK/$WORLD_SIZE $MASTER_ADDR $PMI_RANK$OMPI_COMM_WORLD_RANK"
    result = site.run(f"{mpirun} {EVEN} dlrun --explain --nproc-per-node=2 sh -c '{rank}'")
    assert lines(result) == [f"n{r // 2 + 1} {r}/4 192.0.2.1" for r in range(4)]
    assert f"meeting through {'PMIx' if mpirun == OPEN_MPI else 'PMI'}\n" in result.stderr


@all_three
def test_on_uneven_hosts_each_process_is_a_rank(site, mpirun):
    # As many hosts are listed as there are processes, but n3 gets none.
    assert lines(site.run(f"{mpirun} n1:2,n2:1,n3:1 -n 3 dlrun {REPORT}")) == [
        "n1 0/3 0/2 192.0.2.1",
        "n1 1/3 1/2 192.0.2.1",
        "n2 2/3 0/1 192.0.2.1",
    ]


def test_pmix_counts_the_hosts_where_no_variable_does_as_in_open_mpi_5(site):
    start = f"{OPEN_MPI} n1:2,n2:1,n3:1 -n 3 env -u OMPI_MCA_orte_num_nodes"
    result = site.run(f"{start} dlrun --explain printenv LOCAL_WORLD_SIZE")
    assert lines(result) == ["1", "2", "2"]
    assert "running on 2 hosts under Open MPI's mpirun, each process one rank" in result.stderr


@both
def test_the_doubled_launcher_is_refused_once(site, mpirun):
    result = site.run(f"{mpirun} {UNEVEN} dlrun --nproc-per-node=2 {REPORT}")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count("dlrun: ") == 1
    assert "3 processes on 2 hosts, and --nproc-per-node=2 would start ranks" in result.stderr


@both
def test_a_failure_keeps_its_code_and_one_report(site, mpirun):
    rank = "[ $RANK != 2 ] || exit 7; exec sleep 100"
    result = site.run(f"{mpirun} {UNEVEN} dlrun sh -c '{rank}'")
    assert result.returncode == 7
    assert [line for line in result.stderr.splitlines() if line.startswith("dlrun")] == [
        "dlrun: rank 2 on n2 exited with code 7",
        "dlrun: other ranks: 2 stopped by dlrun",
    ]


MPI_PROGRAM = """
import ctypes, os, sys
mpi = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
world = 0x44000000 if "mpich" in sys.argv[1] else mpi.ompi_mpi_comm_world
rank = ctypes.c_int()
assert mpi.MPI_Init(None, None) == mpi.MPI_Comm_rank(world, ctypes.byref(rank)) == 0
# After any traffic over TCP, MPICH 4.0 can hang in MPI_Finalize, with or without us.
assert "mpich" in sys.argv[1] or mpi.MPI_Barrier(world) == 0
assert mpi.MPI_Finalize() == 0
os.write(1, f"{rank.value} {os.environ['RANK']}\\n".encode())
"""


@all_three
def test_a_rank_can_be_an_mpi_program(site, mpirun):
    library = "libmpi.so.40" if mpirun == OPEN_MPI else "libmpich.so.12"
    script = site.write("mpi_program.py", MPI_PROGRAM)
    result = site.run(f"{mpirun} {UNEVEN} dlrun python3 {script} {library}")
    assert lines(result) == ["0 0", "1 1", "2 2"]


def test_with_an_endpoint_so_can_the_only_rank_of_an_open_mpi_host(site):
    script = site.write("mpi_program.py", MPI_PROGRAM)
    line = f"{OPEN_MPI} {EVEN} dlrun --rdzv-endpoint=192.0.2.1:29617 python3 {script} libmpi.so.40"
    assert lines(site.run(line)) == ["0 0", "1 1"]


@both
def test_a_dlrun_inside_a_rank_starts_afresh(site, mpirun):
    inner = "[ $RANK = 0 ] || dlrun --nproc-per-node=3 printenv WORLD_SIZE"
    assert lines(site.run(f"{mpirun} {EVEN} dlrun sh -c '{inner}'")) == ["3"] * 3


def test_without_pmix_the_shared_disk_serves(site):
    site.write("no-pmix/libpmix.so.2", "")
    result = site.run(f"{OPEN_MPI} {EVEN} env LD_LIBRARY_PATH=no-pmix dlrun printenv RANK")
    assert lines(result) == ["0", "1"]
    assert "PMIx cannot be used, so meeting through the file /home/" in result.stderr


def test_without_a_shared_disk_the_message_names_what_works(site):
    start = f"{OPEN_MPI} {UNEVEN} --wdir /tmp dlrun"
    result = site.run(f"{start} --rdzv-conf=join_timeout=3 true")
    assert result.returncode == 124
    assert "did not appear on n2" in result.stderr
    assert "give --rdzv-endpoint=HOST:PORT" in result.stderr
    assert lines(site.run(f"{start} --rdzv-endpoint=n1:29616 printenv RANK")) == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("start", "is_widened"),
    [
        ("mpirun.openmpi -n 1 dlrun", True),
        ("""mpirun.openmpi -n 1 sh -c 'dlrun "$@"; exit' sh""", True),
        ("mpirun.openmpi --bind-to hwthread -n 1 dlrun", False),
        ("mpiexec.hydra -bind-to hwthread -n 1 dlrun", False),
    ],
)
def test_only_a_binding_that_the_user_asked_for_confines_the_ranks(site, start, is_widened):
    allowed = len(os.sched_getaffinity(0))
    assert allowed > 1, "this test needs two CPUs"
    result = site.run(f"{start} --bind=none --nproc-per-node=2 env -u OMP_NUM_THREADS nproc")
    assert Counter(lines(result)) == {str(allowed if is_widened else 1): 2}


def test_ranks_that_the_user_bound_stay_where_they_are(site):
    start = "mpiexec.hydra -bind-to hwthread -n 2"
    rank = "sh -c 'echo $PMI_RANK $(grep Cpus_allowed_list /proc/self/status)'"
    result = site.run(f"{start} dlrun --bind=strict {rank}")
    assert lines(result) == lines(site.run(f"{start} {rank}"))
