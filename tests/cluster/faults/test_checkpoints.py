"""Real DDP training loses a rank and then a node, and ends with an undisturbed run's weights."""

import pytest

from outages import kill_node
from processes import assert_nothing_left, finish, wait_until
from sandbox import CHECKOUT
from sshd import start_sshd

EXAMPLE = f"{CHECKOUT}/docs/examples/torch_checkpoint.py"
TIMEOUT = 300

# Runs the example as it is, and has rank 1 come to grief between two checkpoints.
SABOTEUR = """
import itertools, os, runpy, signal, sys
from torch.optim.optimizer import register_optimizer_step_pre_hook

steps = itertools.count(1)

def strike(*_):
    if os.environ["RANK"] != "1" or next(steps) != 8:
        return
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        signal.raise_signal(signal.SIGKILL)
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "1":
        open("doomed", "w").close()
        signal.pause()

register_optimizer_step_pre_hook(strike)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture(scope="module")
def undisturbed(_bare_hosts, torch_python):
    line = f"dlrun --nproc-per-node=2 {torch_python} {EXAMPLE} undisturbed.pt"
    start, weights = _bare_hosts.run(line, timeout=TIMEOUT, check=True).stdout.splitlines()
    assert start == "starting after step 0"
    return weights


@pytest.mark.parametrize(
    "launcher",
    [
        "srun --dl-framework=torch --dl-max-restarts=1 --dl-spares=1 -N3 --gpus-per-node=1",
        "dlrun --max-restarts=1 --spares=1 --hosts=n1,n2,n3 --nproc-per-node=1",
    ],
    ids=["srun", "dlrun"],
)
def test_training_ends_with_the_same_weights(make_cluster, torch_python, undisturbed, launcher):
    under_slurm = launcher.startswith("srun")
    cluster = make_cluster(gpus=(1, 1, 1), slurm=under_slurm)
    if not under_slurm:
        start_sshd(cluster)
    saboteur = cluster.write("saboteur.py", SABOTEUR)
    job = cluster.spawn(f"{launcher} {torch_python} {saboteur} {EXAMPLE} model.pt")
    doomed = cluster.outside("doomed")
    wait_until(lambda: doomed.exists() or job.poll() is not None, "the second attempt", TIMEOUT)
    kill_node(cluster, "n2")

    status, stdout, stderr = finish(job)
    starts = [f"starting after step {step}" for step in (0, 5, 10)]
    assert (status, stdout.splitlines()) == (0, [*starts, undisturbed]), stderr
    blamed = [
        line for line in stderr.splitlines() if line.startswith(("dlrun: rank", "dlrun: lost"))
    ]
    assert len(blamed) == 2, stderr
    assert blamed[0].startswith("dlrun: rank 1 on n2")
    assert blamed[0].endswith("was killed by SIGKILL (signal 9)")
    assert blamed[1].startswith("dlrun: lost n2")
    assert_nothing_left(cluster)
