"""The plugin beside Slurm's other features, and beside another plugin."""

import os
import pty

import pytest

from sandbox import HOME
from second_plugin import load_second_plugin
from task_report import REPORT, TORCH, run, sbatch, srun

FOUR_RANKS = "-N2 --gpus-per-node=2"
SUPERVISED = "--dl-grace=5"
both_modes = pytest.mark.parametrize("mode", ["", SUPERVISED], ids=["plain", "supervised"])

# Each prints its rank as the library has it, RANK, and the sum of all ranks.
MPI_PROGRAM = """
import ctypes, os
mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
world, rank, total = mpi.ompi_mpi_comm_world, ctypes.c_int(), ctypes.c_int()
assert mpi.MPI_Init(None, None) == mpi.MPI_Comm_rank(world, ctypes.byref(rank)) == 0
addends = ctypes.byref(rank), ctypes.byref(total), 1, mpi.ompi_mpi_int
assert mpi.MPI_Allreduce(*addends, mpi.ompi_mpi_op_sum, world) == mpi.MPI_Finalize() == 0
print(rank.value, os.environ["RANK"], total.value)
"""
PMI2_PROGRAM = """
import ctypes, os
pmi = ctypes.CDLL("libpmi2.so.0")
spawned, size, rank, program, length = (ctypes.c_int() for _ in range(5))
assert pmi.PMI2_Init(*map(ctypes.byref, (spawned, size, rank, program))) == 0
assert pmi.PMI2_KVS_Put(b"rank%d" % rank.value, os.environb[b"RANK"]) == pmi.PMI2_KVS_Fence() == 0
total, value = 0, ctypes.create_string_buffer(16)
for peer in range(size.value):
    assert pmi.PMI2_KVS_Get(None, -1, b"rank%d" % peer, value, 16, ctypes.byref(length)) == 0
    total += int(value.value)
assert pmi.PMI2_Finalize() == 0
print(rank.value, os.environ["RANK"], total)
"""


@pytest.mark.parametrize(
    ("kind", "program"), [("pmix", MPI_PROGRAM), ("pmi2", PMI2_PROGRAM)], ids=["pmix", "pmi2"]
)
def test_mpis_ranks_are_ours(cluster, kind, program):
    listed = cluster.run("srun --mpi=list")
    if kind not in listed.stdout + listed.stderr:
        pytest.skip(f"Debian's build of this Slurm has no {kind} plugin")
    script = cluster.write("mpi_program.py", program)
    env = {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_pml": "ob1"}
    line = f"srun {TORCH} --mpi={kind} {FOUR_RANKS} -m cyclic python3 {script}"
    output = cluster.run(line, env=env, check=True, timeout=180).stdout
    assert sorted(output.splitlines()) == [f"{rank} {rank} 6" for rank in range(4)]


def test_a_task_prolog_sees_the_rank_and_has_the_last_word(cluster):
    script = "#!/bin/sh\necho export SAW=$RANK\necho export OMP_NUM_THREADS=7\n"
    prolog = cluster.write("prolog", script, mode=0o755)
    epilog = cluster.write("epilog", f"#!/bin/sh\nexec {REPORT} epilog\n", mode=0o755)
    outcome = srun(cluster, f"{FOUR_RANKS} --task-prolog={prolog} --task-epilog={epilog}")
    assert [task["SAW"] for task in outcome.only("").world()] == list("0123")
    assert outcome.only("").value("OMP_NUM_THREADS") == "7"
    assert len(outcome.only("epilog").tasks) == 4


def test_under_supervision_a_nodes_ranks_get_what_one_task_prolog_exports(cluster):
    prolog = cluster.write("prolog", "#!/bin/sh\necho export SAW=$$/$RANK\n", mode=0o755)
    ranks = srun(cluster, f"{SUPERVISED} {FOUR_RANKS} --task-prolog={prolog}").world()
    first, second, third, fourth = (task["SAW"] for task in ranks)
    assert first == second != third == fourth
    assert first.endswith("/")


def test_multi_prog_is_one_world(cluster):
    cluster.write("programs", f"0 {REPORT} chief\n1-3 {REPORT} worker %t\n")
    ranks = run(cluster, f"srun {TORCH} {FOUR_RANKS} --multi-prog programs").world()
    assert [task["REPORTED_ARGS"] for task in ranks] == [
        "chief",
        "worker 1",
        "worker 2",
        "worker 3",
    ]


def test_pty_gives_rank_0_the_terminal(cluster):
    rank = 'if [ -t 0 ]; then read -r word; fi; echo $RANK/$WORLD_SIZE $word > "pty-$RANK"'
    everyone = "until [ $(cat pty-? | wc -l) = 4 ]; do sleep 0.05; done"
    line = f"rm -f pty-?; exec srun {TORCH} {FOUR_RANKS} --pty sh -c '{rank}; {everyone}'"
    ours, theirs = pty.openpty()
    with cluster.spawn(line, stdin=theirs, stdout=theirs) as job:
        os.write(ours, b"typed\n")
        assert job.wait(60) == 0, job.stderr.read()
    os.close(ours)
    os.close(theirs)
    assert cluster.run("cat pty-?").stdout.splitlines() == ["0/4 typed", "1/4", "2/4", "3/4"]


@both_modes
def test_each_task_of_an_array_is_a_world(cluster, mode):
    flags = f"{TORCH} --array=0-2 -w n[1-2] --gpus-per-node=2"
    outcome = sbatch(cluster, flags, f"srun {mode} {REPORT} $SLURM_ARRAY_TASK_ID")
    worlds = [outcome.only(index) for index in "012"]
    assert [world.layout() for world in worlds] == [[2, 2]] * 3
    assert len({world.value("TORCHELASTIC_RUN_ID") for world in worlds}) == 3


def test_srun_inside_a_supervised_rank_is_a_world_of_its_own(cluster):
    inner = f"srun --overlap -N1 -n1 -w n2 {TORCH} {REPORT} inner"
    script = cluster.write("rank.sh", f"{REPORT} outer\nif [ $RANK = 0 ]; then {inner}; fi\n")
    line = f"srun --overlap {TORCH} {SUPERVISED} -w n[1-2] --gpus-per-node=2 sh {script}"
    outcome = run(cluster, line)
    assert outcome.only("outer").layout() == [2, 2]
    assert outcome.only("inner").hosts() == ["n2"]
    assert len(outcome.values("MASTER_PORT")) == 2


@both_modes
@pytest.mark.parametrize("first", [True, False], ids=["before", "after"])
def test_another_plugin_works_on_either_side(cluster, first, mode):
    load_second_plugin(cluster, first=first)
    outcome = srun(cluster, f"{FOUR_RANKS} {mode} --neighbour={HOME}")
    saw = [task.get("NEIGHBOUR_SAW_RANK") for task in outcome.world()]
    assert saw == ([None] * 4 if first or mode else list("0123"))
    assert outcome.value("NEIGHBOUR") == HOME


@pytest.mark.parametrize(("first", "local_ranks"), [(True, {"0"}), (False, {"0", "1"})])
def test_the_later_plugin_sets_local_rank(cluster, first, local_ranks):
    """Why pyxis must come first: these ranks see one GPU each."""
    load_second_plugin(cluster, first=first)
    outcome = srun(cluster, f"{FOUR_RANKS} --dl-gpu-visibility=own --neighbour={HOME}")
    assert outcome.values("LOCAL_RANK") == local_ranks
