"""dlrun on a Slurm cluster that has no plugin: as a job's command, and as srun's task."""

import os
import pty
import signal
from collections import Counter

import pytest

from conftest import BUILD
from sandbox import CHECKOUT, Config, Sandbox
from task_report import REPORT, TORCH, run, salloc, sbatch
from waiting_ranks import WaitingRanks, jobs, wait_until


@pytest.fixture(scope="module")
def _bare():
    config = Config(
        gpus=(4, 4, 4), shares={"build": BUILD}, loopback_names={"n1"}, unresolvable={"n2"}
    )
    with Sandbox(config) as sandbox:
        yield sandbox


@pytest.fixture
def bare(_bare):
    """Three nodes with 4 GPUs. n1's name is loopback to itself, and n2 has only a NodeAddr."""
    yield _bare
    _bare.cancel_jobs()


def assert_look_like_tasks(outcome):
    layout = outcome.layout()
    for task in outcome.tasks:
        assert task["SLURM_LOCALID"] == task["DL_LOCAL_INDEX"]
        assert task["SLURM_NODEID"] == task["NODE_RANK"]
        assert task["SLURM_NTASKS_PER_NODE"] == task["LOCAL_WORLD_SIZE"]
        assert task["SLURM_STEP_NUM_TASKS"] == task["SLURM_NPROCS"] == task["WORLD_SIZE"]
        assert task["SLURM_NNODES"] == task["SLURM_STEP_NUM_NODES"] == str(len(layout))
        assert task["SLURM_GTIDS"].split(",")[int(task["SLURM_LOCALID"])] == task["RANK"]
        assert not [name for name in task if name.startswith(("SLURM_DL", "DLRUN_"))]


@pytest.mark.parametrize(
    ("request_", "layout"),
    [
        ("-N2 --gpus-per-node=3", [3, 3]),
        ("-N2 --gres=gpu:2 --ntasks-per-node=1 -c4", [2, 2]),
        ("-N2 --ntasks-per-node=2 --gpus-per-task=1 -c2", [2, 2]),
        ("-N2 --gpus-per-node=2 --exclusive", [2, 2]),
        ("-N2 --gpus=5 --cpus-per-gpu=2", [4, 1]),
    ],
)
def test_agents_hold_all_that_the_job_has(bare, request_, layout):
    outcome = salloc(bare, request_, f"SLURM_CPU_BIND=map_cpu:0 SLURM_EXACT=1 dlrun {REPORT}")
    outcome.assert_rank_per_gpu(layout)
    assert_look_like_tasks(outcome)
    assert "srun" not in outcome.stderr
    for task in outcome.tasks:
        held = task["SLURM_JOB_CPUS_PER_NODE"].removesuffix("(x2)").split(",")
        assert task["SLURM_CPUS_ON_NODE"] == held[int(task["NODE_RANK"]) % len(held)]


def test_counts_in_a_batch_script(bare):
    script = f"""
        dlrun {REPORT} tasks
        dlrun --nproc-per-node=1 {REPORT} flag
        dlrun --nnodes=2 {REPORT} part
        CUDA_VISIBLE_DEVICES=1,2 dlrun --nnodes=1 {REPORT} here
    """
    outcome = sbatch(
        bare, "-N3 --ntasks-per-node=2 -c2 --gpus-per-node=4 --export=HOME,PATH,SLURM_CONF", script
    )
    layouts = {name: outcome.only(name).layout() for name in ("tasks", "flag", "part", "here")}
    assert layouts == {"tasks": [2, 2, 2], "flag": [1, 1, 1], "part": [2, 2], "here": [2]}
    assert_look_like_tasks(outcome.only("part"))
    assert outcome.value("SLURM_CPUS_PER_TASK") == "2"
    assert outcome.only("here").value("CUDA_VISIBLE_DEVICES") == "1,2"


def test_more_nodes_than_the_job_has_are_refused(bare):
    salloc(bare, "-N2", f"dlrun --nnodes=3 {REPORT}").assert_refused("3 nodes", "has 2", "-N3")


def test_concurrent_runs_stay_apart(bare):
    outcome = salloc(bare, "-N2 --gpus-per-node=1", f"dlrun {REPORT} a & dlrun {REPORT} b; wait")
    assert outcome.only("a").layout() == outcome.only("b").layout() == [1, 1]
    assert len(outcome.values("TORCHELASTIC_RUN_ID")) == 2


def test_a_job_with_the_plugins_framework(cluster):
    outcome = salloc(cluster, f"{TORCH} -N2 --gpus-per-node=2", f"dlrun {REPORT}")
    outcome.assert_rank_per_gpu([2, 2])


def test_dlrun_as_a_rank_of_the_plugin_is_refused(cluster):
    outcome = run(cluster, f"srun {TORCH} -N2 --gpus-per-node=2 dlrun {REPORT}")
    outcome.assert_refused("dlrun starts ranks itself", "--dl-framework=off")


@pytest.mark.parametrize("outer", ["dlrun", f"srun {TORCH}"])
def test_dlrun_inside_a_rank_stays_on_its_node(cluster, outer):
    inner = cluster.write("inner.sh", f'[ "$RANK" != 3 ] || dlrun {REPORT}')
    outcome = salloc(cluster, "-N2 --gpus-per-node=2", f"{outer} bash {inner}")
    assert outcome.hosts() == ["n2", "n2"]


def test_a_job_submitted_by_a_rank_is_a_job_of_its_own(bare):
    submit = f"[ $RANK = 1 ] || sbatch -N2 --ntasks=2 -o next.log --wrap 'dlrun {REPORT}'"
    first = f"srun -N2 dlrun bash {bare.write('first.sh', submit)}"
    outcome = run(bare, f"{first} && while squeue -h | grep -q .; do sleep 0.05; done")
    assert outcome.layout() == [1, 1], bare.read("next.log")


def test_typed_at_the_shell_of_srun_pty(bare):
    keyboard, terminal = pty.openpty()
    shell = "srun -N2 --gpus-per-node=2 --pty bash --norc"
    with bare.spawn(shell, stdin=terminal, stdout=terminal, stderr=terminal) as srun:
        os.write(keyboard, b"dlrun sh -c 'echo $RANK $SLURMD_NODENAME' > typed </dev/null; exit\n")
        assert srun.wait(30) == 0, os.read(keyboard, 9999)
    os.close(keyboard)
    os.close(terminal)
    assert sorted(bare.read("typed").splitlines()) == ["0 n1", "1 n1", "2 n2", "3 n2"]


@pytest.mark.parametrize(
    ("line", "hosts"),
    [
        ("-N2 --gpus-per-node=2 dlrun", "n1 n1 n2 n2"),
        ("-w n2,n3 -N2 dlrun --nnodes=2 --nproc-per-node=2", "n2 n2 n3 n3"),
        ("-N2 -n3 dlrun", "n1 n1 n2"),
        ("-N2 --ntasks-per-node=2 -m cyclic dlrun --nproc-per-node=1", "n1 n2 n1 n2"),
        ("-N1 -n2 dlrun", "n1 n1"),
        ("-N1 --gpus=2 dlrun", "n1 n1"),
    ],
)
def test_as_sruns_task(bare, line, hosts):
    outcome = run(bare, f"srun {line} {REPORT}")
    assert outcome.hosts() == hosts.split()
    assert_look_like_tasks(outcome)
    assert len(set(outcome.said)) == len(outcome.said)


def test_a_task_that_sees_one_gpu_opens_the_first(bare):
    outcome = run(bare, f"srun -N1 -n2 --gpus-per-task=1 dlrun {REPORT}")
    assert [task["CUDA_VISIBLE_DEVICES"] for task in outcome.world()] == ["0", "1"]
    assert outcome.value("LOCAL_RANK") == "0"


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("-N2 -n4 dlrun --nproc-per-node=2", "--ntasks-per-node=1"),
        ("-N2 dlrun --nnodes=3", "the 2 nodes"),
    ],
)
def test_a_step_that_does_not_fit_is_refused_once(bare, line, advice):
    run(bare, f"srun {line} {REPORT}").assert_refused(advice)


@pytest.mark.parametrize("launcher", ["salloc -Q -N2 dlrun", "srun -N2 dlrun"])
def test_the_first_failure_gives_the_exit_code(bare, launcher):
    script = bare.write("fail.sh", "[ $RANK = 3 ] && exit 7; exec sleep 60")
    result = bare.run(f"{launcher} --nproc-per-node=2 sh {script}", timeout=20)
    assert result.returncode == 7
    assert result.stderr.count("rank 3 on n2") == 1, result.stderr


def test_long_lines_stay_whole_across_nodes(bare):
    printer = """perl -e '$| = 1; print $ENV{RANK} x 10000, "\\n" for 1 .. 250'"""
    output = bare.run(f"salloc -N2 dlrun --nproc-per-node=2 {printer}", check=True).stdout
    assert Counter(output.splitlines()) == {str(rank) * 10000: 250 for rank in range(4)}


def test_slurms_signals_reach_each_rank_once(bare):
    ranks = WaitingRanks(bare, 4)
    with bare.spawn(f"salloc -N2 dlrun --nproc-per-node=2 {ranks.program}") as job:
        ranks.wait_for()
        step = f"{jobs(bare)[0]}.0"
        bare.run(f"scancel --signal=USR1 {step}", check=True)
        ranks.wait_for("USR1")
        bare.run(f"scancel --signal=TERM {step}", check=True)
        assert job.wait(20) == 128 + signal.SIGTERM
    assert ranks.each_heard("USR1", "TERM"), ranks.heard()


def test_cancelling_a_batch_job_leaves_nothing(bare):
    ranks = WaitingRanks(bare, 2)
    bare.run(f"sbatch -N2 -o /dev/null --wrap 'dlrun {ranks.program}'", check=True)
    ranks.wait_for()
    bare.cancel_jobs()
    wait_until(lambda: not bare.run("ps -o pid= -C dlrun,waiter,srun").stdout)
    assert all(heard in (["up"], ["up", "TERM"]) for heard in ranks.heard())


def test_ddp_trains(bare, torch_python):
    script = f"{CHECKOUT}/docs/examples/torch_ddp.py"
    line = f"salloc -N2 --gpus-per-node=1 dlrun {torch_python} {script}"
    output = bare.run(line, timeout=300, check=True).stdout
    assert output.startswith("2 ranks on 2 hosts trained with gloo")
    assert output.endswith("equal weights on every rank\n")
