"""The examples of slurm_configs/, on a cluster that is configured from site/.

The guest loads the two files about cgroups, and test_containers.py runs container.sbatch.
"""

import time
from pathlib import Path

import pytest

from sandbox import BUILD, Config, Sandbox, slurm
from sandbox.config import STATE
from sbatch_examples import in_both_forms, write_example
from task_report import REPORT, TORCH, run, srun
from waiting_ranks import jobs

SITE = Path(__file__).resolve().parents[3] / "slurm_configs/site"

# Notes each start, and then acts as the examples' comments ask of a script.
RANK = """#!/usr/bin/perl
$SIG{USR1} = sub { exit 75 };
$SIG{TERM} = sub { exit 0 } if $ENV{SLURM_JOB_NAME} eq "requeue.sbatch";
my $start = ($ENV{SLURM_RESTART_COUNT} // 0) + $ENV{TORCHELASTIC_RESTART_COUNT};
open my $log, ">>", "starts" or die;
syswrite $log, "$start $ENV{WORLD_SIZE} $ENV{SLURMD_NODENAME}\\n";
sleep 1 while $start == 0;
"""


def example(name, replacements):
    text = (SITE / name).read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.fixture(scope="module")
def _site(plugin):
    """The files differ from the examples only in their paths."""
    gres = example("gres.conf", {"/dev/": f"{STATE}/gpus/"})
    lines = [line for line in example("slurm.conf", {}).splitlines() if line]
    config = Config(plugin=plugin, shares={"build": plugin.path.parent}, slurm_conf=lines)
    files = slurm.files(config) | {"/etc/slurm/gres.conf": gres}
    files[slurm.CONF] = files[slurm.CONF].replace(
        "Sockets=1 CoresPerSocket=16", "Sockets=2 CoresPerSocket=8"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(slurm, "files", lambda _: files)
        with Sandbox(config) as cluster:
            patch.undo()
            paths = {"/usr/lib/slurm": slurm.PLUGINS, "/usr/bin": BUILD}
            cluster.write(slurm.PLUGSTACK, example("plugstack.conf", paths), root=True)
            cluster.write("/etc/dlrun.conf", example("dlrun.conf", {}), root=True)
            yield cluster


@pytest.fixture
def site(_site):
    _site.run("rm -f slurm-*.out starts", check=True)
    yield _site
    _site.cancel_jobs()


def wait_for(cluster, condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, cluster.run("squeue; tail slurm-*.out starts").stdout
        time.sleep(0.1)


def run_to_end(cluster, name, form="plugin"):
    script = write_example(cluster, name, form)
    wait = 'while [ "$(squeue --noheader)" ]; do sleep 0.1; done'
    return run(cluster, f"sbatch {script} {REPORT} && {wait}; cat slurm-*.out >&2", timeout=300)


def submit(cluster, name, form, variables=""):
    script, program = write_example(cluster, name, form), cluster.write("rank", RANK, mode=0o755)
    return cluster.run(
        f"{variables} sbatch --parsable {script} {program}", check=True
    ).stdout.strip()


def starts(cluster, number):
    """The world's size and the host, for each rank of this start."""
    lines = [line.split() for line in cluster.run("cat starts").stdout.splitlines()]
    return [(int(size), host) for start, size, host in lines if int(start) == number]


@pytest.mark.parametrize("start", [f"srun {TORCH}", "salloc", f"srun {TORCH} --dl-grace=5"])
def test_the_sites_settings_reach_the_ranks(site, start):
    program = f"dlrun {REPORT}" if start == "salloc" else REPORT
    outcome = run(site, f"{start} -N2 --gpus-per-node=2 {program}")
    outcome.assert_rank_per_gpu([2, 2])
    assert outcome.value("MASTER_ADDR") == site.config.address(outcome.hosts()[0], "fast0")
    assert 20000 <= int(outcome.value("MASTER_PORT")) <= 20999
    assert outcome.value("SLURM_JOB_CPUS_PER_NODE") == "4(x2)"


def test_the_sites_policy(site):
    srun(site, "--dl-max-restarts=6").assert_refused("allows 5 restarts", "plugstack.conf")
    run(site, f"dlrun --max-restarts=6 {REPORT}").assert_refused("allows 5 restarts", "dlrun.conf")


def test_slurm_knows_which_socket_each_gpu_is_on(site):
    assert "gpu:a100:8(S:0-1)" in site.run("scontrol show node n1", check=True).stdout


def test_one_node(site):
    run_to_end(site, "one-node.sbatch").assert_rank_per_gpu([8])


@in_both_forms
def test_many_nodes(site, form):
    outcome = run_to_end(site, "many-nodes.sbatch", form)
    outcome.assert_rank_per_gpu([8, 8, 8, 8])
    assert "srun:" not in outcome.stderr
    for node in site.config.nodes:
        assert site.outside(f"/tmp/job-{outcome.value('SLURM_JOB_ID')}", node).is_dir()


@in_both_forms
def test_array(site, form):
    outcome = run_to_end(site, "array.sbatch", form)
    for rate in ("0.1", "0.01", "0.001"):
        outcome.only(f"--lr={rate}").assert_rank_per_gpu([2])
    assert len(outcome.values("MASTER_PORT")) == 3


@in_both_forms
def test_requeue(site, form):
    job = submit(site, "requeue.sbatch", form, "DLRUN_SAVE_SIGNAL=@3:59:50")
    assert_goes_on_in_a_new_allocation(site, job)


@pytest.mark.parametrize(
    "launcher", ["srun --dl-framework=torch --dl-grace=90", "dlrun --grace=90"]
)
def test_a_script_can_requeue_itself_as_released(site, launcher):
    program = site.write("rank", RANK, mode=0o755)
    lines = f"{launcher} {program}\nif (($? == 75)); then scontrol requeue $SLURM_JOB_ID; fi"
    site.write("own.sbatch", f"#!/bin/bash\n{lines}\n")
    line = "sbatch --parsable -N2 --gpus-per-node=8 -t240 --signal=USR1@120 --requeue own.sbatch"
    job = site.run(line, check=True).stdout.strip()
    wait_for(site, lambda: len(starts(site, 0)) == 16)
    site.run(f"scancel --signal=USR1 {job}", check=True)  # As Slurm does before the time limit.
    assert_goes_on_in_a_new_allocation(site, job)


def assert_goes_on_in_a_new_allocation(site, job):
    wait_for(site, lambda: starts(site, 0))
    wait_for(site, lambda: site.run("squeue --noheader --format=%T").stdout == "PENDING\n")
    # Slurm would hold a requeued job for two minutes.
    site.run(
        f"scontrol update JobId={job} TimeLimit=8:00:00 StartTime=now+2", root=True, check=True
    )
    wait_for(site, lambda: not jobs(site))
    assert len(starts(site, 0)) == len(starts(site, 1)) == 16
    assert "JobState=COMPLETED" in site.run(f"scontrol show job {job}").stdout


@in_both_forms
def test_spares(site, form):
    job = submit(site, "spares.sbatch", form)
    wait_for(site, lambda: len(starts(site, 0)) == 24)
    assert set(starts(site, 0)) == {(24, "n1"), (24, "n2"), (24, "n3")}
    site.run("scontrol update NodeName=n2 State=DOWN Reason=test", root=True, check=True)
    try:
        wait_for(site, lambda: not jobs(site))
    finally:
        site.run("scontrol update NodeName=n2 State=RESUME", root=True)  # It may be back already.
    assert set(starts(site, 1)) == {(24, "n1"), (24, "n3"), (24, "n4")}
    assert "JobState=COMPLETED" in site.run(f"scontrol show job {job}").stdout
