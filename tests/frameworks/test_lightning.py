"""Lightning's Trainer and Fabric join one world, or fail aloud."""

import time

import pytest

from sandbox import CHECKOUT

TRAINER = f"{CHECKOUT}/docs/examples/lightning_trainer.py"
TRAINED = "2 ranks took 128 of 256 samples each: equal weights\n"
SRUN = "srun --dl-framework=lightning"

# Its first life waits for a signal between two epochs, where no collective is under way.
INTERRUPTED = f"""
import os, pathlib, sys, time
sys.path.append("{CHECKOUT}/docs/examples")
from lightning_trainer import DataLoader, Line, lightning, torch

class Interrupted(Line):
    def on_train_start(self):
        self.print(f"{{self.trainer.world_size}} ranks start at step {{self.global_step}}")

    def on_train_epoch_start(self):
        if self.current_epoch == 1 and "SLURM_RESTART_COUNT" not in os.environ:
            pathlib.Path(f"waiting.{{self.global_rank}}").touch()
            time.sleep(600)

trainer = lightning.Trainer(max_epochs=2, barebones=True)
trainer.fit(Interrupted(), DataLoader(torch.randn(256, 8), batch_size=8))
"""


@pytest.fixture
def python(python_of):
    return python_of("trainers")


def test_trainer_with_its_defaults(run_example, python):
    assert run_example("lightning", python, "lightning_trainer.py") == TRAINED


def test_fabric_with_its_defaults(run_example, python):
    assert run_example("lightning", python, "fabric_loop.py") == "2 ranks trained: equal weights\n"


@pytest.mark.parametrize(
    "flags", ["", "--job-name=interactive", "--gpus-per-node=2 --dl-gpu-visibility=own"]
)
def test_ranks_of_one_node_train_together(cluster, python, flags):
    line = f"{SRUN} -N1 -n2 {flags} {python} {TRAINER}"
    assert cluster.run(line, timeout=600, check=True).stdout == TRAINED


def test_a_script_that_asks_for_one_device_does_not_train_alone(cluster, python):
    script = INTERRUPTED.replace("max_epochs=2", "max_epochs=1, devices=1")
    line = f"{SRUN} -N1 -n2 {python} {cluster.write('one_device.py', script)}"
    result = cluster.run(line, timeout=600)
    assert result.returncode != 0
    assert "HINT: Set `devices=2`" in result.stderr


@pytest.mark.parametrize("launcher", [SRUN, "dlrun --framework=lightning"], ids=["srun", "dlrun"])
def test_sigusr1_saves_and_requeues_and_the_job_resumes(cluster, python, launcher):
    def output(command):
        return cluster.run(command, cwd=directory, check=True).stdout.strip()

    def wait_for(command, wanted):
        deadline = time.monotonic() + 300
        while (found := output(command)) != wanted:
            in_time = time.monotonic() < deadline
            assert in_time, f"{command}: {found}\n{output('cat log')}"
            time.sleep(0.5)

    directory = cluster.run("mktemp -d -p $HOME", check=True).stdout.strip()
    cluster.write(f"{directory}/train.py", INTERRUPTED)
    cluster.write(f"{directory}/job.sh", f"#!/bin/sh\n{launcher} {python} -u train.py\necho $? >rc")
    job = output("sbatch --parsable -N2 --requeue --output=log --open-mode=append job.sh")
    wait_for("echo waiting.*", "waiting.0 waiting.1")
    output(f"scancel --signal=USR1 {job}")
    wait_for("squeue --noheader --format=%T", "PENDING")
    # Slurm would hold a requeued job for two minutes.
    cluster.run(f"scontrol update JobId={job} StartTime=now+2", root=True, check=True)
    wait_for("squeue --noheader", "")

    log = output("cat log")
    starts = [line for line in log.splitlines() if "ranks start" in line]
    assert starts == ["2 ranks start at step 0", "2 ranks start at step 16"], log
    assert TRAINED.strip() in log
    assert output("cat rc") == "0", log
