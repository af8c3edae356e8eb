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
    time.sleep(1000)
atexit._run_exitfuncs()
os._exit(0)
"""


@MODES
def test_ranks_that_train_but_never_meet(cluster, torch_python, mode):
    result = cluster.run(f"{TWO} {mode} {torch_python} -c '{ALONE}'", check=True)
    assert result.stderr.count("dlrun: warning: several ranks have made an optimizer") == 1


@MODES
def test_a_rank_that_has_left_while_another_waits(cluster, torch_python, mode):
    line = f"srun --dl-framework=torch -N1 -n2 {mode} {torch_python} {cluster.write('leaves.py', LEAVES)}"
    job = cluster.spawn(line)
    warning = next(line for line in job.stderr if line.startswith("dlrun: "))
    assert warning.startswith(
        "dlrun: warning: rank 1 on n1 had exited with code 0 before all_reduce"
    )
    assert job.poll() is None


def test_a_node_that_cannot_reach_srun_names_its_own_first_failure_and_says_so(make_cluster):
    cluster = make_cluster(gpus=(1,))
    rule = "table inet t { chain c { type filter hook input priority 0; tcp dport 21000-21999 drop; }; }"
    cluster.run(["nft", rule], root=True, check=True)
    result = cluster.run("srun --dl-framework=torch --dl-port-range=21000-21999 sh -c 'exit 7'")
    assert result.returncode == 7
    assert (
        "rank 0 on n1 exited with code 7; it may only have lost a peer, but srun" in result.stderr
    )
