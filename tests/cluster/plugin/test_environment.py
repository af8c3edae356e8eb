"""What a rank finds in its environment."""

from task_report import REPORT, TORCH, run, salloc, srun


def test_torch_gets_torchruns_variables(cluster):
    outcome = srun(cluster, "-N2 --gpus-per-node=2")
    for rank, task in enumerate(outcome.world()):
        expected = {
            "RANK": rank,
            "WORLD_SIZE": 4,
            "LOCAL_RANK": rank % 2,
            "LOCAL_WORLD_SIZE": 2,
            "NODE_RANK": rank // 2,
            "GROUP_RANK": rank // 2,
            "GROUP_WORLD_SIZE": 2,
            "ROLE_NAME": "default",
            "ROLE_RANK": rank,
            "ROLE_WORLD_SIZE": 4,
            "MASTER_ADDR": "n1",
            "TORCHELASTIC_RUN_ID": f"{task['SLURM_JOB_ID']}.{task['SLURM_STEP_ID']}",
            "TORCHELASTIC_RESTART_COUNT": 0,
            "TORCHELASTIC_MAX_RESTARTS": 0,
            "TORCHELASTIC_USE_AGENT_STORE": "False",
            "TORCHELASTIC_SIGNALS_TO_HANDLE": "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
            "TORCH_NCCL_ASYNC_ERROR_HANDLING": 1,
            "OMP_NUM_THREADS": 1,
        }
        assert {name: task.get(name) for name in expected} == {
            name: str(value) for name, value in expected.items()
        }
    assert len(outcome.values("TORCHELASTIC_ERROR_FILE") - {None}) == 4


def test_lone_rank_of_a_node_keeps_its_threads(cluster):
    assert srun(cluster, "-N2 --gpus-per-node=1").value("OMP_NUM_THREADS") is None


def test_generic_has_no_extras(cluster):
    outcome = run(cluster, f"srun --dl-framework=generic -N2 --gpus-per-node=2 {REPORT}")
    outcome.assert_rank_per_gpu([2, 2])
    extras = ("TORCH", "ROLE_", "GROUP_", "OMP_")
    assert [name for name in outcome.tasks[0] if name.startswith(extras)] == []


def test_identity_is_overwritten_and_tuning_is_kept(cluster):
    stale = {"RANK": "9", "WORLD_SIZE": "1", "LOCAL_RANK": "9", "NODE_RANK": "9"}
    tuning = {"OMP_NUM_THREADS": "6", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"}
    env = stale | tuning | {"TORCHELASTIC_USE_AGENT_STORE": "True"}
    outcome = srun(cluster, "-N2 --gpus-per-node=2", env=env)
    assert outcome.layout() == [2, 2]
    assert outcome.value("TORCHELASTIC_USE_AGENT_STORE") == "False"
    assert {name: outcome.value(name) for name in tuning} == tuning


def test_export_none(cluster):
    flags = "--export=NONE -N2 --gpus-per-node=2 --dl-master-port=23456"
    outcome = srun(cluster, flags, env={"PRIVATE": "1"})
    outcome.assert_rank_per_gpu([2, 2])
    names = ["MASTER_ADDR", "MASTER_PORT", "PRIVATE"]
    assert [outcome.value(name) for name in names] == ["n1", "23456", None]


def test_command_line_beats_variable_beats_job(cluster):
    script = f"""set -e
        srun {REPORT} job
        DLRUN_MASTER_PORT=23002 srun {REPORT} variable
        DLRUN_MASTER_PORT=23002 srun --dl-master-port=23003 {REPORT} line"""
    outcome = salloc(cluster, f"{TORCH} -n1 --dl-master-port=23001", script)
    ports = [outcome.only(source).value("MASTER_PORT") for source in ("job", "variable", "line")]
    assert ports == ["23001", "23002", "23003"]


def test_srun_inside_a_rank_starts_clean(cluster):
    nested = "srun --overlap -N1 -n1 -w n2"
    cluster.write(
        "rank.sh",
        f"""set -e
        {REPORT} outer
        [ $RANK = 0 ] || exit 0
        {nested} {REPORT} plain
        {nested} {TORCH} {REPORT} inner""",
    )
    env = {"DLRUN_FRAMEWORK": "torch"}
    outcome = run(cluster, "srun --overlap -N2 --gpus-per-node=2 sh rank.sh", env=env)
    outer, plain, inner = (outcome.only(label) for label in ("outer", "plain", "inner"))
    assert outer.layout() == [2, 2]
    # With no framework of its own, a step merely inherits its parent's variables.
    assert plain.value("TORCHELASTIC_RUN_ID") == outer.value("TORCHELASTIC_RUN_ID")
    assert inner.hosts() == ["n2"]
    assert inner.value("MASTER_ADDR") == "n2"
    assert inner.value("MASTER_PORT") != outer.value("MASTER_PORT")
    assert inner.value("OMP_NUM_THREADS") is None
