"""A dry run's plan is compared with what real ranks got, in plain and in supervised runs."""

import json
import re

import pytest

from front_ends import ranks_of
from sandbox import HOME
from task_report import REPORT, run, salloc, sbatch

PORT = 21999

# Each run has a name and a directory of its own, and a batch script's dry run is in no step.
PER_RUN = {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE", "DL_SLURM_STEP", "DL_PROBE"}
OWN_FILES = re.compile(r"/dlrun-\w{6}|/proc/\w+/fd/9\d\d")


def comparable(variables):
    return {
        name: OWN_FILES.sub("/OURS", value)
        for name, value in variables.items()
        if name.removeprefix("APPTAINERENV_") not in PER_RUN
    }


def expand(cpus):
    ranges = [[int(end) for end in each.split("-")] for each in cpus.split(",")]
    return [cpu for ends in ranges for cpu in range(ends[0], ends[-1] + 1)]


def assert_as_planned(plan, outcome, *, apart_from=()):
    """Each rank ran on its planned host, with its planned variables, CPUs and arguments."""
    ranks = ranks_of(outcome)
    assert [rank["REPORTED_HOST"] for rank in ranks] == [each["host"] for each in plan["ranks"]]
    for planned, rank in zip(plan["ranks"], ranks, strict=True):
        assert planned["env"].keys() - set(apart_from) <= rank.keys()
        expected = comparable({k: v for k, v in planned["env"].items() if k not in apart_from})
        got = comparable(rank)
        assert {name: got[name] for name in expected} == expected
        if planned["cpus"]:
            assert planned["cpus"] == expand(rank["REPORTED_CPUS"])
        if planned["argv"][0] == REPORT:
            assert " ".join(planned["argv"][1:]) == rank["REPORTED_ARGS"]


def dry_run(cluster, flags, host="head", program=REPORT):
    result = cluster.run(f"{flags} --dry-run --json {program}", host, check=True)
    return json.loads(result.stdout), result.stderr


@pytest.mark.parametrize("framework", ["torch", "jax", "deepspeed"])
@pytest.mark.parametrize("mode", ["plain", "supervised", "dlrun"])
def test_ranks_under_slurm_get_what_was_planned(cluster, mode, framework):
    options = f"--framework={framework} --master-port={PORT} --bind=none"
    start = {
        "plain": f"srun {options.replace('--', '--dl-')}",
        "supervised": f"srun --dl-supervise {options.replace('--', '--dl-')}",
        "dlrun": f"dlrun {options}",
    }[mode]
    script = f"dlrun {options} --dry-run --json {REPORT} > plan.json\n{start} {REPORT}"
    outcome = sbatch(cluster, "-N2 --ntasks-per-node=3 --gpus-per-node=3", script)
    plan = json.loads(cluster.read("plan.json"))
    assert len(outcome.values("SLURM_TASK_PID")) == (6 if mode == "plain" else 2)
    # It lists the tuning, which has the interface: only a node itself knows its routes.
    assert_as_planned(plan, outcome, apart_from=["DL_DEFAULTS"])
    for planned, rank in zip(plan["ranks"][:3], ranks_of(outcome), strict=False):
        assert planned["env"]["DL_DEFAULTS"] == rank["DL_DEFAULTS"]
    assert plan["master"] == {"addr": outcome.value("MASTER_ADDR"), "port": PORT}


@pytest.mark.launcher
@pytest.mark.parametrize(
    "flags", ["", "--hang-timeout=1m --max-restarts=2 --role=actor", "--iface=fast0"]
)
def test_a_rank_gets_nothing_that_was_not_planned(hosts, flags):
    line = f"dlrun --nproc-per-node=2 --master-port={PORT} {flags}"
    plan, _ = dry_run(hosts, line, "n1", f"{REPORT} --lr 3")
    assert all(rank["cpus"] for rank in plan["ranks"])
    outcome = run(hosts, f"{line} {REPORT} --lr 3", host="n1")
    assert_as_planned(plan, outcome)
    without_us = run(hosts, REPORT, host="n1").tasks[0]
    for planned, rank in zip(plan["ranks"], ranks_of(outcome), strict=True):
        assert rank.keys() - without_us.keys() == planned["env"].keys()


@pytest.mark.launcher
@pytest.mark.parametrize(
    ("variables", "flags"),
    [
        ("", ""),
        ("MASTER_ADDR=localhost", ""),
        ("MASTER_ADDR=n1", ""),
        ("", "--iface=fast0"),
        ("", "--spares=1"),
    ],
)
def test_the_master_over_ssh_is_the_planned_one(ssh_hosts, variables, flags):
    line = f"{variables} dlrun --hosts=n1:2,n2:1,n3:1 --master-port={PORT} {flags}"
    plan, said = dry_run(ssh_hosts, line, "n1")
    outcome = run(ssh_hosts, f"{line} {REPORT}", host="n1")
    assert_as_planned(plan, outcome, apart_from=["DL_DEFAULTS"])
    assert plan["master"]["addr"] == outcome.value("MASTER_ADDR")
    notice = "MASTER_ADDR=localhost cannot work on several nodes; using rank 0's host, n1"
    assert (notice in said) == (notice in outcome.stderr) == ("localhost" in variables)


@pytest.mark.launcher
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--master-addr=localhost", "--master-addr=localhost cannot work on several nodes"),
        ("--iface=lo", "--iface=lo is loopback, which cannot work on several nodes"),
        ("--iface=ib9", "--iface=ib9 matches no interface on n1"),
        ("--framework=tensorflow --local-addr=none.invalid", "'none.invalid' does not resolve"),
        ("--spares=2", "--spares=2 leaves none of 2 nodes to train"),
    ],
)
def test_what_a_run_refuses_is_refused(ssh_hosts, flags, message):
    line = f"dlrun --hosts=n1,n2 {flags}"
    real, dry = (ssh_hosts.run(f"{line} {flag} true", "n1") for flag in ("", "--dry-run"))
    assert message in real.stderr
    assert message in dry.stderr
    assert dry.returncode == real.returncode != 0
    assert dry.stdout == ""


@pytest.mark.parametrize("submit", [salloc, sbatch])
@pytest.mark.parametrize("gpus", ["--gpus=3", "--gres=gpu:2"])
def test_other_nodes_have_the_gpus_that_slurm_gave_the_job(cluster, submit, gpus):
    script = f"dlrun --dry-run --json {REPORT} > plan.json\ndlrun {REPORT}"
    outcome = submit(cluster, f"-N2 {gpus}", script)
    planned = [rank["host"] for rank in json.loads(cluster.read("plan.json"))["ranks"]]
    assert planned == outcome.hosts()
    assert len(planned) > 2


@pytest.mark.parametrize("flags", ["tvm", "paddle-ps", "tensorflow --servers=1"])
def test_a_task_count_that_a_run_refuses_is_refused(cluster, flags):
    for flag in ("--dry-run", ""):
        script = f"dlrun --framework={flags} {flag} python3 train.py"
        outcome = sbatch(cluster, "-N2 --ntasks-per-node=4", script)
        assert outcome.status == 2
        assert re.search("n1 (has|would run) [45]", outcome.stderr), outcome.stderr


@pytest.mark.launcher
def test_several_hosts_never_get_a_master_on_loopback(hosts):
    plan, _ = dry_run(hosts, "dlrun --hosts=localhost,alias.invalid", "n1")
    assert plan["master"]["addr"] == "n1"


@pytest.mark.launcher
def test_an_address_that_only_another_host_knows_is_left_open(hosts):
    plan, said = dry_run(hosts, "dlrun --hosts=n1,n2 --iface=fast0 --framework=jax")
    assert plan["master"] == {"addr": None, "port": None}
    assert "the master will be n1's address on fast0, which only a run can find" in said
    for rank in plan["ranks"]:
        assert not {"MASTER_ADDR", "MASTER_PORT", "JAX_COORDINATOR_ADDRESS"} & rank["env"].keys()
        assert rank["env"]["NCCL_SOCKET_IFNAME"] == "=fast0"


@pytest.mark.launcher
def test_apptainer_gets_a_copy_of_the_hang_timers_variables(hosts):
    """The stand-in only shows the copies. test_containers.py has the real Apptainer."""
    hosts.write("apptainer", f"#!/bin/sh\nexec {REPORT}\n")
    hosts.outside("apptainer").chmod(0o755)
    line = f"env -u PYTHONUNBUFFERED dlrun --hang-timeout=1m --master-port={PORT}"
    program = f"{HOME}/apptainer exec --cleanenv image.sif python train.py"
    outcome = run(hosts, f"{line} {program}")
    for name in ("DL_HEARTBEAT_FILE", "PYTHONUNBUFFERED"):
        assert outcome.value(f"APPTAINERENV_{name}") == outcome.value(name) is not None
    assert_as_planned(dry_run(hosts, line, program=program)[0], outcome)
