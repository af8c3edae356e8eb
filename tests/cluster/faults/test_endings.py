"""A supervised job that ends waits for srun's output and for a save, and names its own limits."""

import json
import time

import pytest

from processes import await_lines, finish, wait_until
from task_report import TORCH

SUPERVISED = f"srun {TORCH} --dl-supervise -N2 --gpus-per-node=2"
LINES = "sh -c 'seq 20000; echo RESULT'"

# Saving takes longer than the default grace.
SAVES = """#!/usr/bin/perl
$| = 1;
$SIG{TERM} = sub { sleep $ARGV[0]; print "saved\\n"; exit 0 };
print "up\\n";
sleep 1 while 1;
"""


def to_a_fifo(cluster):
    """The ranks' output is behind srun, and nobody reads it yet."""
    cluster.run("rm -rf out logs; mkfifo out", check=True)
    line = f"exec 3<> out; exec {SUPERVISED} --dl-log-dir=logs -o out {LINES} 3<&-"
    reader = cluster.spawn("exec 3< out; read -r; exec cat <&3", stdin=-1)
    job = cluster.spawn(line)

    def has_ended():
        summaries = list(cluster.outside("logs").glob("*/summary.json"))
        return summaries and json.loads(summaries[0].read_text())["status"] == "succeeded"

    wait_until(has_ended, "the ranks to end")
    return job, reader


def test_srun_has_as_long_as_its_reader_takes(cluster):
    job, reader = to_a_fifo(cluster)
    time.sleep(12)
    output = reader.communicate("go\n")[0]
    status, _, stderr = finish(job)
    assert (status, output.count("\n"), output.count("RESULT")) == (0, 4 * 20001, 4), stderr


def test_output_that_a_signal_cuts_off_is_no_success(cluster):
    job, reader = to_a_fifo(cluster)
    time.sleep(0.5)
    cluster.run("pkill --oldest --exact dlrun", check=True)
    status, _, stderr = finish(job)
    reader.communicate("go\n")
    assert (status, "so some of that may be missing" in stderr) == (125, True), stderr


def test_an_srun_that_stays_with_nothing_to_do_is_ended_quietly(cluster):
    """The stand-in stays, as srun does when a broken link has swallowed a task's exit status."""
    real = cluster.run("command -v srun", check=True).stdout.strip()
    cluster.write("stays/srun", f'#!/bin/sh\n{real} "$@"\n: > stayed\nexec sleep 999\n', mode=0o755)
    line = "PATH=$PWD/stays:$PATH salloc --quiet -N2 --gpus-per-node=1 dlrun echo ran"
    result = cluster.run(line, timeout=120)
    assert (result.returncode, result.stdout, result.stderr) == (0, "ran\nran\n", "")
    assert cluster.outside("stayed").exists()


@pytest.mark.parametrize(("flags", "saves"), [("", True), ("--dl-grace=1", False)])
def test_a_save_may_use_the_whole_of_slurms_warning(cluster, flags, saves):
    program = cluster.write("saves", SAVES, mode=0o755)
    job = cluster.spawn(f"{SUPERVISED} {flags} {program} 33")
    await_lines(job, 4)
    step = cluster.run("squeue --noheader --steps --format=%i", check=True).stdout.strip()
    cluster.run(f"scancel --signal=TERM {step}", check=True)  # As --signal=TERM@300 does.
    status, stdout, stderr = finish(job)
    assert (status, stdout) == (143, "saved\n" * 4 if saves else ""), stderr
    assert ("did not exit within the grace" in stderr) != saves


@pytest.mark.launcher
def test_a_closed_pipe_before_the_coordinator_is_met_is_a_clean_exit(hosts):
    line = "dlrun --nnodes=2 --node-rank=1 --rdzv-endpoint=127.0.0.1:29500 true 2>&1 | true"
    assert hosts.run(f"{line}; echo ${{PIPESTATUS[0]}}").stdout == "141\n"


@pytest.mark.launcher
@pytest.mark.parametrize(
    "nodes", ["--nnodes=80 --rdzv-endpoint=n1 --node-rank=0", "--hosts=x[1-80]"]
)
def test_too_low_a_limit_of_open_files_is_named_at_once(hosts, nodes):
    result = hosts.run(f"ulimit -n 64; dlrun {nodes} true", "n1")
    assert result.returncode == 125
    assert "coordinating 80 nodes takes" in result.stderr
    assert "but the limit on n1 is 64; raise it with ulimit -n" in result.stderr


@pytest.mark.launcher
def test_a_secret_that_its_group_can_read_gets_a_warning(hosts):
    secret = hosts.write("secret", "open sesame", mode=0o640)
    line = "dlrun --nnodes=2 --node-rank=1 --rdzv-endpoint=n1 --rdzv-conf=join_timeout=1 true"
    stderr = hosts.run(line, env={"DLRUN_SECRET_FILE": secret}).stderr
    assert f"members of its group can read the secret in '{secret}'" in stderr


@pytest.mark.launcher
@pytest.mark.parametrize("flag", ["--nod", "--node", "--node-", "--node_"])
def test_a_released_abbreviation_keeps_its_meaning(hosts, flag):
    line = f"dlrun --nnodes=2 {flag}=5 --rdzv-endpoint=n1 true"
    assert (
        hosts.run(line).stderr == hosts.run(line.replace(f"{flag}=", "--node-rank=")).stderr != ""
    )


def test_an_elastic_job_is_only_warned_of_a_limit_that_it_may_never_reach(hosts):
    flags = "--nnodes=1:1000 --rdzv-endpoint=127.0.0.1:29400 --rdzv-conf=last_call_timeout=1"
    result = hosts.run(f"ulimit -n 256; DLRUN_SECRET=s dlrun {flags} echo ran")
    assert (result.returncode, result.stdout) == (0, "ran\n"), result.stderr
    assert "warning: coordinating 1000 nodes takes 1032 open files" in result.stderr


def stop_while_unread(hosts):
    """Each rank's last output fits into its own pipe, but not all of it into the console's."""
    script = "trap 'seq 11000; echo SAVED; exit' TERM; echo up >&2; while :; do sleep 0.1; done"
    job = hosts.spawn(
        ["dlrun", "--nproc-per-node=4", "--bind=none", "--grace=1", "sh", "-c", script]
    )
    assert [job.stderr.readline() for _ in range(4)] == ["up\n"] * 4
    job.terminate()
    return job


def test_a_stopped_job_waits_for_a_reader_that_goes_on_reading(hosts):
    job, output = stop_while_unread(hosts), ""
    while piece := job.stdout.read(8192):
        output += piece
        time.sleep(0.4)
    assert (finish(job)[0], output.count("\n"), output.count("SAVED")) == (143, 44004, 4)


def test_a_stopped_job_says_what_a_stalled_reader_has_cost(hosts):
    job = stop_while_unread(hosts)
    assert job.wait(timeout=60) == 143
    assert "its reader has stalled" in finish(job)[2]
