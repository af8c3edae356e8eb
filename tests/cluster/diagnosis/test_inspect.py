"""dlrun --inspect, as the job's owner runs it: finding the job, and what it shows."""

import json
import os
import signal

import pytest

from processes import await_lines, finish, wait_until

WAITING = """import os, sys, time
def load():
    time.sleep(1000)
print("up", flush=True)
if os.environ["RANK"] == "3":
    load()
sys.stdin.readline() if "stdin" in sys.argv else time.sleep(1000)
"""
PLAIN = "srun --dl-framework=torch -N2 -w n1,n2 --gpus-per-node=2"
VIEW = ["3 ranks are at waiting.py:7", "rank 3 on n2 is at waiting.py:3 in load"]


def start(hosts, line, ranks=4, **options):
    hosts.write("waiting.py", WAITING)
    job = hosts.spawn(line, **options)
    await_lines(job, ranks)
    return job


def only_job(cluster):
    return cluster.run("squeue --noheader --format=%A", check=True).stdout.split()[0]


def inspect(hosts, words="", **options):
    return hosts.run(f"dlrun --inspect {words}", check=True, **options).stdout


@pytest.mark.parametrize(
    "line",
    [
        f"{PLAIN} python3 waiting.py",
        f"{PLAIN} --dl-supervise python3 waiting.py",
        "salloc -N2 -w n1,n2 --gpus-per-node=2 --mem=200 dlrun waiting.py",
        "srun --dl-framework=torch -w n1 -n2 python3 waiting.py : -w n2 -n2 python3 waiting.py",
    ],
    ids=["plain", "supervised", "dlrun in a job", "heterogeneous"],
)
def test_the_only_running_job_is_shown(cluster, line):
    start(cluster, line)
    headline, *rest = inspect(cluster).splitlines()
    assert headline.endswith(": 4 ranks on n[1-2]")
    assert rest == VIEW


def test_the_json_has_every_rank_and_a_healthy_job_no_suspect(cluster):
    start(cluster, f"{PLAIN} bash -c 'trap : TERM; python3 waiting.py; true'")
    job = only_job(cluster)
    answer = json.loads(inspect(cluster, f"{job}.0 --json"))
    assert [answer[name] for name in ("version", "job", "world_size")] == [1, f"{job}.0", 4]
    assert answer["suspects"] == []
    last = answer["ranks"][3]
    assert [last[name] for name in ("rank", "host", "state")] == [3, "n2", "running"]
    assert last["stack"][0] == {
        "file": "/home/researcher/waiting.py",
        "line": 3,
        "function": "load",
    }
    assert cluster.read(f"/proc/{last['pid']}/cmdline") == "python3\0waiting.py\0"


def test_programs_that_are_not_python_have_a_state(cluster):
    ranks = "echo up; case $RANK in 1) exit;; 2) kill -STOP $$;; esac; exec sleep 1000"
    start(cluster, f"{PLAIN} sh -c '{ranks}'")

    def settled():
        answer = json.loads(inspect(cluster, "--json"))
        states = [rank["state"] for rank in answer["ranks"]]
        return states == ["running", "exited", "stopped", "running"] and answer

    suspects = wait_until(settled, "the ranks' states")["suspects"]
    assert [(each["rank"], each["kind"]) for each in suspects] == [(2, "stopped")]


ENDS_WHEN_ASKED = """import sys, time
print("up", flush=True)
while "dlrun_answers" not in sys.modules:
    time.sleep(0.01)
raise ValueError("the loss is not finite")
"""


def test_a_rank_that_ends_while_it_is_asked_keeps_its_last_words(cluster):
    # The probe loads its answering code only when asked. Sampling keeps the question open until
    # the rank exits.
    cluster.write("ending.py", ENDS_WHEN_ASKED)
    step = "srun --dl-framework=torch python3 ending.py"
    start(cluster, f"salloc -n1 --mem=200 bash -c '{step}; sleep 1000'", ranks=1)
    (rank,) = json.loads(inspect(cluster, "--sample=30s --json"))["ranks"]
    assert "ValueError: the loss is not finite" in str(rank["exception"]), rank


STAGES = """import ctypes, subprocess, sys, time
stage = sys.argv[1]
if stage in ("train", "tune"):
    import torch.distributed as dist
if stage == "train":
    dist.init_process_group("gloo")
    raise ValueError("the loss is not finite")
if stage in ("wrap", "tune"):
    subprocess.call([sys.executable, "stages.py", "train"])
if stage == "hold":
    ctypes.PyDLL(None).system(b"echo up; exec sleep 1000")
print("up", flush=True)
time.sleep(1000)
"""
RAISED = "has raised ValueError: the loss is not finite"
IN_CONTAINER = "unshare -r --pid --fork $stage"


@pytest.mark.parametrize(
    ("script", "view"),
    [
        ("$stage train; echo up; sleep 1000", RAISED),
        ("$stage wrap", RAISED),
        ("$stage train; exec $stage evaluate", "is at stages.py:13"),
        ("$stage tune", "is at stages.py:13"),
        (f"{IN_CONTAINER} train; {IN_CONTAINER} hold", "is at stages.py:11"),
    ],
    ids=[
        "a shell goes on",
        "a wrapper in Python goes on",
        "another Python begins",
        "a trainer goes on after a trial",
        "another Python gets the same id",
    ],
)
def test_last_words_count_until_the_next_stage_begins(cluster, torch_python, script, view):
    cluster.write("stages.py", STAGES)
    line = f"srun --dl-framework=torch -n1 -w n1 bash -c '{script}'"
    start(cluster, line, ranks=1, env={"stage": f"{torch_python} stages.py"})
    assert inspect(cluster).splitlines()[1].startswith(f"rank 0 on n1 {view}")


def test_several_jobs_or_steps_are_listed(cluster):
    step = "srun --dl-framework=torch --overlap -n1 python3 waiting.py"
    start(cluster, f"salloc -n1 --mem=100 bash -c '{step} & {step}'", ranks=2)
    first = only_job(cluster)
    refused = cluster.run("dlrun --inspect")
    assert refused.returncode == 2
    assert f"has 2 runs; give one of them: {first}.0, {first}.1" in refused.stderr
    assert inspect(cluster, f"{first}.1").startswith(f"job {first}.1: 1 rank on ")
    start(cluster, f"{PLAIN} --mem=100 -J other python3 waiting.py")
    listed = inspect(cluster)
    assert listed.startswith("you have 2 running jobs")
    assert "other on n[" in listed


def test_a_node_that_does_not_answer_is_listed(make_cluster):
    cluster = make_cluster(gpus=(2, 2))
    job = start(cluster, f"{PLAIN} python3 waiting.py")
    cluster.daemons["n2"].send_signal(signal.SIGSTOP)
    lines = inspect(cluster).splitlines()
    cluster.daemons["n2"].send_signal(signal.SIGCONT)
    assert lines[0].endswith("4 ranks, of which 2 were found on n1")
    assert lines[1:] == ["dlrun on n2 does not answer", "2 ranks are at waiting.py:7"]
    assert inspect(cluster).splitlines()[1:] == VIEW
    assert job.poll() is None


def test_it_works_with_no_plugin(make_cluster):
    cluster = make_cluster(gpus=(2, 2), plugin=None)
    start(cluster, "srun -N2 --gpus-per-node=2 dlrun waiting.py")
    assert inspect(cluster).splitlines()[1:] == VIEW


@pytest.mark.launcher
def test_a_run_over_ssh_is_found_by_its_logs_and_is_none_the_worse(ssh_hosts):
    line = "exec dlrun --hosts=n1,n2 --nproc-per-node=2 --log-dir=inspected waiting.py"
    job = start(ssh_hosts, line)
    try:
        for name in ("", "inspected", "inspected/run_*"):
            assert inspect(ssh_hosts, name).splitlines()[1:] == VIEW
        assert "of which 2 were found on n2" in inspect(ssh_hosts, host="n2")
        watcher = ssh_hosts.spawn("dlrun --inspect --watch --json")
        assert [json.loads(watcher.stdout.readline())["world_size"] for _ in range(2)] == [4, 4]
    finally:
        os.kill(job.pid, signal.SIGTERM)
    assert finish(job) == (143, "", "dlrun: stopped by SIGTERM\n")
    assert finish(watcher)[0] == 0
    assert "has ended: stopped, with exit code 143" in inspect(ssh_hosts, "inspected")


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("--inspect", 125, "you have no running job"),
        ("--inspect 999999", 125, "'999999' is no running job of yours"),
        ("--inspect=4711", 2, "put a space"),
        ("--inspect 1 2", 2, "takes one job; leave out '2'"),
        ("--inspect /etc", 2, "holds no summary.json"),
        ("--inspect 1 --sample=soon", 2, "a time from 1s to 1h"),
        ("--inspect 1 --profile=/nowhere/p.json", 2, "write the profile '/nowhere/p.json'"),
        ("--inspect --max-restarts=1", 2, "does not go with --inspect"),
        ("--watch true", 2, "--watch goes with --inspect"),
        ("--progress=prints true", 2, "output, heartbeat and collectives"),
        ("--hang-timeout=1 --progress=collectives --probe=off true", 2, "needs the probe"),
    ],
)
def test_bad_input(cluster, words, code, message):
    result = cluster.run(f"dlrun {words}")
    assert (result.returncode, message in result.stderr) == (code, True), result.stderr


def test_released_abbreviations_keep_their_meaning(cluster):
    assert "for --iface" in cluster.run("dlrun --i=, true").stderr
    assert "for --preload" in cluster.run("dlrun --pr=, true").stderr
    assert "for --dl-preload" in cluster.run("srun --dl-framework=torch --dl-pr=, true").stderr
