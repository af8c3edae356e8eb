"""dlrun as the script of a real Grid Engine job. No ssh server runs, so only qrsh can serve."""

import re

import pytest

from conftest import BUILD as BUILD_OUTSIDE
from grid_engine import qsub, start_grid_engine
from sandbox import BUILD, CHECKOUT, Config, Sandbox

pytestmark = pytest.mark.launcher

DLRUN = f"{BUILD}/dlrun --bind=none"


@pytest.fixture(scope="module")
def grid():
    with Sandbox(Config(gpus=(0, 0), slurm=False, shares={"build": BUILD_OUTSIDE})) as cluster:
        start_grid_engine(cluster)
        yield cluster


def test_each_slot_gets_a_rank_inside_the_job(grid):
    probe = "echo $RANK/$WORLD_SIZE $(hostname) $QUEUE $MINE $(test -d $TMPDIR && echo tmp)"
    script = f"cut -d' ' -f1 $PE_HOSTFILE > order\nMINE=x {DLRUN} --explain sh -c '{probe}'\n"
    job = qsub(grid, "-pe each2 4", script)
    assert job.returncode == 0, job.stderr
    hosts = grid.read("order").split()
    assert sorted(job.stdout.splitlines()) == [
        f"{rank}/4 {hosts[rank // 2]} all.q x tmp" for rank in range(4)
    ]
    assert re.search(r"running on 2 hosts of Grid Engine job \d+, through qrsh\n", job.stderr)


def test_ddp_trains(grid, torch_python):
    script = f"{DLRUN} {torch_python} {CHECKOUT}/docs/examples/torch_ddp.py\n"
    job = qsub(grid, "-pe each1 2", script)
    assert job.returncode == 0, job.stderr
    assert job.stdout.startswith("2 ranks on 2 hosts trained with gloo")
