"""torchrun's lines for several nodes, under Slurm: what runs, and what stops at once."""

import pytest

from task_report import REPORT, run, salloc, sbatch

JOB = "-N2 --gpus-per-node=2 -w n[1-2]"
C10D = "--nnodes=2 --nproc-per-node=2 --rdzv-backend=c10d"


def assert_stopped(outcome, *parts):
    assert (outcome.status, outcome.tasks) == (2, []), outcome.stderr
    assert any(all(part in line for part in parts) for line in outcome.said), outcome.stderr


@pytest.mark.parametrize("nnodes", ["2", "1:2"])
def test_the_exported_master_port_may_be_the_endpoints(cluster, nnodes):
    line = f"srun {JOB} dlrun {C10D} --nnodes={nnodes} --rdzv-endpoint=n1:29500 {REPORT}"
    outcome = run(cluster, line, env={"MASTER_ADDR": "n1", "MASTER_PORT": "29500"})
    outcome.assert_rank_per_gpu([2, 2])


def test_several_tasks_on_a_node_are_refused_with_an_endpoint_too(cluster):
    job, line = f"{JOB} --ntasks-per-node=2", f"dlrun {C10D} --rdzv-endpoint=n1:29501 {REPORT}"
    advice = "srun --ntasks-per-node=1 --ntasks=2"
    assert_stopped(sbatch(cluster, job, f"srun {line}"), f"give {advice}")
    sbatch(cluster, job, f"{advice} {line}").assert_rank_per_gpu([2, 2])


def test_without_nnodes_the_step_counts_the_nodes(cluster):
    line = f"srun {JOB} dlrun --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint={{}} {REPORT}"
    run(cluster, line.format("n1:29507")).assert_rank_per_gpu([2, 2])
    run(cluster, line.format("localhost:0")).assert_said(
        "each node of this step is a world of its own"
    )


def test_a_loopback_endpoint_stops_at_once(cluster):
    line = f"srun {JOB} dlrun {C10D} --rdzv-endpoint={{}}:29502 {REPORT}"
    run(cluster, line.format("localhost")).assert_refused("cannot meet at localhost", "give n1")
    run(cluster, line.format("n1")).assert_rank_per_gpu([2, 2])


@pytest.mark.parametrize("submit", [sbatch, salloc])
def test_a_forgotten_srun_is_named(cluster, submit):
    line = f"dlrun {C10D} --rdzv-endpoint=n1:29503 {REPORT}"
    assert_stopped(
        submit(cluster, JOB, line), "put `srun --ntasks-per-node=1 --ntasks=2` before it"
    )
    submit(cluster, JOB, f"srun --ntasks-per-node=1 --ntasks=2 {line}").assert_rank_per_gpu([2, 2])


def test_a_script_may_run_the_first_nodes_line_itself(cluster):
    line = f"dlrun {C10D} --rdzv-endpoint=n1:29504 {REPORT}"
    outcome = sbatch(cluster, JOB, f"(sleep 1; srun -N1 -n1 -w n2 {line}) &\n{line}\nwait")
    assert outcome.value("WORLD_SIZE") == "4"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (f"{C10D} --rdzv-id=job$SLURM_NODEID", "has the job id"),
        ("--nnodes=2 --node-rank=0", "both have --node-rank=0"),
    ],
)
def test_a_refused_task_of_the_step_ends_the_wait(cluster, flags, cause):
    line = f"srun {JOB} sh -c 'dlrun {flags} --rdzv-endpoint=n1:29505 {REPORT}'"
    assert_stopped(run(cluster, line, timeout=30), cause)


def test_a_node_that_cannot_count_its_ranks_ends_the_wait(cluster):
    hide = "[ $SLURM_NODEID = 0 ] || export CUDA_VISIBLE_DEVICES="
    line = f"srun {JOB} sh -c '{hide}; dlrun --nproc-per-node=gpu {REPORT}'"
    assert_stopped(run(cluster, line, timeout=30), "n2 has no GPU")


def test_the_tasks_share_a_secret_and_speak_once(cluster):
    line = f"srun {JOB} dlrun {C10D} --rdzv-endpoint=n1:29506 --monitor-interval=5 {REPORT}"
    run(cluster, line).assert_said("no effect in dlrun: --monitor-interval")
    assert cluster.outside(".config/dlrun/slurm-secret").stat().st_mode & 0o777 == 0o600


def test_a_home_that_the_nodes_do_not_share_gives_no_secret(cluster):
    outcome = run(cluster, f"srun {JOB} dlrun {REPORT}", env={"HOME": "/tmp"}, timeout=30)
    outcome.assert_rank_per_gpu([2, 2])
    assert "with no DLRUN_SECRET" in outcome.stderr


def test_a_job_that_does_not_need_scontrol_runs_when_it_fails(cluster):
    cluster.write("broken/scontrol", "#!/bin/sh\nexit 1\n", mode=0o755)
    outcome = sbatch(cluster, "-N2 --gres=gpu:2", f"PATH=$HOME/broken:$PATH dlrun {REPORT}")
    outcome.assert_rank_per_gpu([2, 2])
