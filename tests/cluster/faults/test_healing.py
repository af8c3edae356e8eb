"""A link that breaks and comes back costs nothing, unless a spare could do better than waiting."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from outages import cut_link, mend_link
from processes import await_lines, finish, wait_until
from sandbox import HEAD
from sshd import start_sshd
from task_report import TORCH

pytestmark = pytest.mark.launcher

RANK = "echo $(hostname) >> started; echo up; until [ -e end ]; do sleep 0.2; done; echo done"

TRAINING = """
import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
print("up", os.environ["TORCHELASTIC_RESTART_COUNT"])
step, end = 0, torch.zeros(1)
while not end:
    optimizer.zero_grad()
    model(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()
    end += os.path.exists("end")
    dist.all_reduce(end)
    step += 1
    if dist.get_rank() == 0:
        print("step", step)
        with open("steps", "a") as file:
            file.write(".")
    time.sleep(0.2)
dist.barrier()
os._exit(0)
"""


def starts(cluster):
    return sorted(cluster.outside("started").read_text().split())


def end(cluster, *jobs):
    cluster.outside("end").touch()
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(finish, jobs))


def test_training_goes_on_while_the_login_host_is_cut_off(make_cluster, torch_python, pytestconfig):
    """For the full two minutes, give --cut=120."""
    cluster = make_cluster(gpus=(1, 1, 1))
    script = cluster.write("train.py", TRAINING)
    options = "--dl-spares=1 --dl-max-restarts=3 --dl-hang-timeout=1m"
    job = cluster.spawn(f"srun {TORCH} {options} -N3 --gpus-per-node=1 {torch_python} -u {script}")
    steps = cluster.outside("steps")
    wait_until(steps.exists, "the first step", 180)
    cut_link(cluster, HEAD)
    time.sleep(pytestconfig.option.cut - 4)
    before = steps.stat().st_size
    time.sleep(4)
    assert steps.stat().st_size > before, "the training has stalled"
    mend_link(cluster, HEAD)
    time.sleep(3)
    [(status, stdout, stderr)] = end(cluster, job)
    assert status == 0, stderr
    lines = stdout.splitlines()
    assert [line for line in lines if line.startswith("up")] == ["up 0"] * 2
    counted = [f"step {n + 1}" for n in range(steps.stat().st_size)]
    assert [line for line in lines if line.startswith("step")] == counted
    assert (
        "dlrun: head has no contact with n[1-3]; waiting up to 300 s (--dl-node-timeout)" in stderr
    )
    assert "dlrun: in contact with " in stderr
    assert "lost" not in stderr


@pytest.mark.parametrize("meeting", ["--master-addr=n1 --master-port=29500", "--rdzv-endpoint=n1"])
def test_nodes_that_were_started_one_by_one_resume(make_cluster, meeting):
    """With --master-port the ranks take the first port, so the agent comes back at another."""
    cluster = make_cluster(gpus=(0, 0), slurm=False)
    line = f"DLRUN_SECRET=s dlrun --nnodes=2 {meeting} --node-rank={{}} sh -c '{RANK}'"
    jobs = [cluster.spawn(line.format(rank), f"n{rank + 1}") for rank in (0, 1)]
    for job in jobs:
        await_lines(job, 1)
    cut_link(cluster, "n2")
    time.sleep(4)
    cluster.outside("end").touch()
    time.sleep(1)
    mend_link(cluster, "n2")
    assert [result[:2] for result in end(cluster, *jobs)] == [(0, "done\n")] * 2
    assert starts(cluster) == ["n1", "n2"]


def test_a_dead_node_is_replaced_and_is_a_spare_when_it_returns(make_cluster):
    cluster = make_cluster(gpus=(0, 0, 0), slurm=False)
    start_sshd(cluster)
    job = cluster.spawn(f"dlrun --hosts=n1,n2,n3 --spares=1 --log-dir=logs sh -c '{RANK}'")
    await_lines(job, 2)
    for lost, hosts in (("n2", "n1 n1 n2 n3"), ("n1", "n1 n1 n2 n2 n3 n3")):
        cut_link(cluster, lost)
        cut = time.monotonic()
        await_lines(job, 2)
        print(f"{lost} was replaced {time.monotonic() - cut:.1f} s after the cut")
        assert starts(cluster) == hosts.split()
        assert not cluster.run("pgrep --ns $$ --nslist net --full '^sh -c echo'", lost).stdout
        mend_link(cluster, lost)
        while "is back, and is a spare now" not in (line := job.stderr.readline()):
            assert line, "the job has ended"
    [(status, _, stderr)] = end(cluster, job)
    assert status == 0, stderr
    [summary] = cluster.outside("logs").glob("*/summary.json")
    causes = [each["cause"] for each in json.loads(summary.read_text())["attempts"]]
    assert [cause and cause["host"] for cause in causes] == ["n2", "n1", None]


def test_a_login_host_that_stays_cut_off_blames_no_node(make_cluster):
    cluster = make_cluster(gpus=(0, 0), slurm=False)
    start_sshd(cluster)
    job = cluster.spawn(f"dlrun --hosts=n1,n2 --node-timeout=2 sh -c '{RANK}'")
    await_lines(job, 2)
    cut_link(cluster, HEAD)
    status, _, stderr = finish(job)
    assert status == 125
    assert "head had no contact with n[1-2] for 2 s; the fault may be in its own network" in stderr
    assert "lost" not in stderr
    assert not cluster.run("pgrep --full '^sh -c echo'").stdout


def test_a_break_during_a_suspension_is_not_timed(make_cluster):
    cluster = make_cluster(gpus=(1, 1))
    job = cluster.spawn(f"srun {TORCH} --dl-node-timeout=1 -N2 sh -c '{RANK}'")
    await_lines(job, 2)
    cluster.run("scontrol suspend $(squeue -ho %A); sleep 3", root=True, check=True)
    cut_link(cluster, "n2")
    time.sleep(6)
    mend_link(cluster, "n2")
    time.sleep(8)
    cluster.run("scontrol resume $(squeue -ho %A)", root=True, check=True)
    [(status, stdout, stderr)] = end(cluster, job)
    assert (status, stdout, starts(cluster)) == (0, "done\ndone\n", ["n1", "n2"]), stderr


def test_a_node_waits_for_a_coordinator_that_is_stopped(hosts):
    line = "DLRUN_SECRET=s exec dlrun --nnodes=2 --rdzv-endpoint=n1:29400 --node-rank={} true"
    first = hosts.spawn(line.format(0), "n1")
    wait_until(lambda: ":29400 " in hosts.run("ss -ltn", "n1").stdout, "the listener")
    main = hosts.run("pgrep --oldest --exact dlrun", check=True).stdout.strip()
    hosts.run(f"kill -STOP {main}", check=True)
    second = hosts.spawn(line.format(1), "n2")
    assert "n1:29400 (the server there does not answer)" in second.stderr.readline()
    hosts.run(f"kill -CONT {main}", check=True)
    assert [finish(job)[0] for job in (first, second)] == [0, 0]
