"""A job that does not fail, and yet is wrong, gets one warning in either mode."""

import pytest

MODES = pytest.mark.parametrize("mode", ["", "--dl-supervise"], ids=["plain", "supervised"])
TWO = "srun --dl-framework=torch -N2 --ntasks-per-node=1"

ALONE = "import torch; torch.optim.SGD(torch.nn.Linear(1, 1).parameters()).step()"

# NCCL does not notice that a peer has gone. Gloo does not either while a child keeps its sockets.
LEAVES = """import atexit, os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 0:
    dist.all_reduce(torch.ones(1))
if os.fork() == 0:
    os.closerange(0, 3)
    while os.path.exists("leaves.py"):
        time.sleep(0.1)
    os._exit(0)
atexit._run_exitfuncs()
os._exit(0)
"""


@MODES
def test_ranks_that_train_but_never_meet(cluster, torch_python, mode):
    result = cluster.run(f"{TWO} {mode} {torch_python} -c '{ALONE}'", check=True)
    assert result.stderr.count("dlrun: warning: several ranks have made an optimizer") == 1


@MODES
def test_a_rank_that_has_left_while_another_waits(cluster, torch_python, mode):
    script = cluster.write("leaves.py", LEAVES)
    job = cluster.spawn(f"srun --dl-framework=torch -w n1 -n2 {mode} {torch_python} {script}")
    warning = next(line for line in job.stderr if line.startswith("dlrun: "))
    assert warning.startswith(
        "dlrun: warning: rank 1 on n1 had exited with code 0 before all_reduce"
    )
    assert job.poll() is None
    cluster.run("rm leaves.py", check=True)


@pytest.mark.launcher
def test_reports_pass_a_firewall_that_opens_sruns_ports_and_are_missed_aloud(make_cluster):
    cluster = make_cluster(gpus=(1,), slurm_conf=["SrunPortRange=60001-60200"])
    chain = "chain c { type filter hook input priority 0; tcp dport != { 6817, 60001-60200 } %s; }"
    rule = chain % "tcp flags syn / syn,ack drop"
    cluster.run(["nft", f"table inet t {{ {rule}; }}"], root=True, check=True)
    line = "srun --dl-framework=torch sh -c 'exit 7'"
    assert cluster.run(line).stderr.endswith("dlrun: rank 0 on n1 exited with code 7\n")
    # An srun that seems to be on a compute node takes any port.
    unheard = cluster.run(line, env={"SLURMD_NODENAME": "head"})
    assert unheard.returncode == 7
    assert "exited with code 7; it may only have lost a peer, but srun could not" in unheard.stderr
