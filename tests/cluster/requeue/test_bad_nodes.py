"""A node that was lost or unfit is not allocated again, and no other is excluded."""

import os
import random
import signal
import time
from contextlib import suppress

import pytest

from batch_jobs import BatchJob, launch_line
from processes import user_processes


def processes_on(preemptible, node):
    namespace = os.readlink(preemptible.outside("/", node).parent / "ns/net")
    found = []
    for pid in user_processes(preemptible):
        with suppress(OSError):
            if os.readlink(f"/proc/{pid}/ns/net") == namespace:
                found.append(pid)
    return found


def kill_all_on(preemptible, node):
    for pid in processes_on(preemptible, node):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def excluded(job):
    nodes = job.fields()["ExcNodeList"]
    return [] if nodes == "(null)" else job.run(f"scontrol show hostnames {nodes}").split()


def unfit(*nodes):
    return f"check-command='case $SLURMD_NODENAME in {'|'.join(nodes)}) exit 9;; esac'"


def test_campaign_of_failed_nodes(preemptible, request):
    """Slurm would choose the node again, since one that is set down returns to service at once."""
    count, seed = (request.config.getoption(name) for name in ("--requeues", "--seed"))
    chance = random.Random(seed)
    for number in range(count):
        fault = ("killed", "unfit", "down")[number % 3]
        node = chance.choice(["n1", "n2"]) if fault == "unfit" else "n2"
        options = ["requeue", "log-dir=logs", f"max-restarts={chance.choice([0, 2])}"]
        options += [unfit(node)] * (fault == "unfit")
        line = launch_line(chance.choice(["srun", "dlrun"]), *options)
        flags = "-N2 -t10 --exclude=n3" + " --no-kill" * (number % 2 == 0 or fault == "down")
        job = BatchJob(preemptible, f"{line} ./rank plain 0", flags)
        if fault != "unfit":
            job.wait_for_ranks()
            time.sleep(chance.random())
        if fault == "killed":
            kill_all_on(preemptible, node)
        update = f"scontrol update NodeName={node}"
        if fault == "down":
            job.seconds_in_queue = 5
            preemptible.run(f"{update} State=DOWN Reason=test", root=True, check=True)
        assert job.finish() == ("COMPLETED", 1, 0), f"{fault}: {job.text()}"
        assert job.notes(1, "up") == sorted({"n1", "n2", "n4"} - {node}), job.text()
        assert excluded(job) == [node, "n3"], f"{fault}: {job.text()}"
        assert f"nodes at fault: {node}\n" in job.run("dlrun --inspect logs"), job.text()
        preemptible.run(f"{update} State=RESUME", root=True)
        job.wait_for(lambda: set(preemptible.node_states().values()) == {"idle"}, hurry=False)
        print(f"{number}: {node} {fault}: {job.messages()[-3:]}")


def test_no_job_stays_held_whenever_we_are_killed(preemptible, request):
    count, seed = (request.config.getoption(name) for name in ("--requeues", "--seed"))
    chance = random.Random(seed)
    for _ in range(count):
        job = BatchJob(preemptible, launch_line("srun", "requeue", unfit("n2")) + " ./rank 0")
        deadline = time.monotonic() + 60
        while "requeueing job" not in job.text():
            assert time.monotonic() < deadline, job.text()
            time.sleep(0.001)
        time.sleep(chance.random() * 0.15)
        kill_all_on(preemptible, "n1")
        job.wait_for(lambda job=job: job.fields()["JobState"] != "RUNNING", hurry=False)
        fields = job.fields()
        print({name: fields[name] for name in ("JobState", "Reason", "Restarts", "ExcNodeList")})
        assert "Held" not in fields["Reason"]
        assert fields["Restarts"] == "0" or fields["Priority"] != "0"
        preemptible.cancel_jobs()


@pytest.mark.parametrize(
    ("flags", "why"),
    [("-N4", "the job might never start without it"), ("-w n1,n2", "the job asks for it")],
)
def test_a_node_that_the_job_needs_is_not_excluded(preemptible, flags, why):
    job = BatchJob(preemptible, launch_line("srun", "requeue", unfit("n2")) + " ./rank 0", flags)
    job.wait_for(lambda: job.fields()["JobState"] == "PENDING" and job.messages(), hurry=False)
    assert f"not excluding n2: {why}" in job.text()
    assert excluded(job) == []


def test_a_check_that_fails_everywhere_excludes_no_node(preemptible):
    job = BatchJob(preemptible, launch_line("srun", "requeue=1", unfit("n?")) + " ./rank 0")
    assert job.finish() == ("FAILED", 1, 125), job.text()
    assert excluded(job) == []


def test_a_spare_is_used_before_the_queue(preemptible):
    line = launch_line("srun", "requeue", "spares=1", unfit("n2"))
    job = BatchJob(preemptible, f"{line} ./rank 0", "-N3")
    assert job.finish() == ("COMPLETED", 0, 0), job.text()
    assert job.notes(0, "up") == ["n1", "n3"]
