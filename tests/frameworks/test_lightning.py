"""Lightning's Trainer and Fabric join one world, or fail aloud."""

import time

import pytest
from examples import EXAMPLES, TIMEOUT

TRAINER = f"{EXAMPLES}/lightning_trainer.py"
TRAINED = "2 ranks took 128 of 256 samples each: equal weights\n"
SRUN = "srun --dl-framework=lightning"

# Its first life waits for a signal between two steps, where no collective is under way.
INTERRUPTED = f"""
import os, pathlib, sys, time
sys.path.append("{EXAMPLES}")
from lightning_trainer import DataLoader, Line, lightning, torch

class Interrupted(Line):
    def on_train_start(self):
        self.print(f"{{self.trainer.world_size}} ranks start at step {{self.global_step}}")

    def on_train_batch_start(self, *_):
        if self.global_step == 8 and "SLURM_RESTART_COUNT" not in os.environ:
            pathlib.Path(f"waiting.{{self.global_rank}}").touch()
            time.sleep(600)

trainer = lightning.Trainer(max_steps=24, barebones=True)
trainer.fit(Interrupted(), DataLoader(torch.randn(256, 8), batch_size=8))
print(f"rank {{trainer.global_rank}} ends at step {{trainer.global_step}}")
"""


@pytest.fixture
def python(python_of):
    return python_of("trainers")


def test_trainer_with_its_defaults(run_example, python):
    assert run_example("lightning", python, "lightning_trainer.py") == TRAINED


def test_fabric_with_its_defaults(run_example, python):
    assert run_example("lightning", python, "fabric_loop.py") == "2 ranks trained: equal weights\n"


@pytest.mark.parametrize("flags", ["", "--job-name=interactive"])
def test_ranks_of_one_node_train_together(cluster, python, flags):
    line = f"{SRUN} -N1 -n2 {flags} {python} {TRAINER}"
    assert cluster.run(line, timeout=TIMEOUT, check=True).stdout == TRAINED


def test_a_script_that_asks_for_one_device_does_not_train_alone(cluster, python):
    script = INTERRUPTED.replace("max_steps=24", "max_steps=1, devices=1")
    line = f"{SRUN} -N1 -n2 {python} {cluster.write('one_device.py', script)}"
    result = cluster.run(line, timeout=TIMEOUT)
    assert result.returncode != 0
    assert "HINT: Set `devices=2`" in result.stderr


@pytest.mark.parametrize(
    ("shape", "launcher"),
    [("-N2", SRUN), ("-N2", "dlrun --framework=lightning"), ("-N1 -n2 --gpus-per-task=1", SRUN)],
    ids=["srun", "dlrun", "gpus-per-task"],
)
def test_sigusr1_saves_and_requeues_and_the_job_resumes(cluster, python, shape, launcher):
    def output(command):
        return cluster.run(command, cwd=directory, check=True).stdout.strip()

    def wait_for(command, wanted):
        deadline = time.monotonic() + TIMEOUT
        while (found := output(command)) != wanted:
            in_time = time.monotonic() < deadline
            assert in_time, f"{command}: {found}\n{output('cat log')}"
            time.sleep(0.5)

    directory = cluster.run("mktemp -d -p $HOME", check=True).stdout.strip()
    cluster.write(f"{directory}/train.py", INTERRUPTED)
    cluster.write(f"{directory}/job.sh", f"#!/bin/sh\n{launcher} {python} -u train.py\necho $? >rc")
    job = output(f"sbatch --parsable {shape} --requeue --output=log --open-mode=append job.sh")
    wait_for("echo waiting.*", "waiting.0 waiting.1")
    output(f"scancel --signal=USR1 {job}")
    wait_for("squeue --noheader --format=%T", "PENDING")
    # Slurm would hold a requeued job for two minutes.
    cluster.run(f"scontrol update JobId={job} StartTime=now+2", root=True, check=True)
    wait_for("squeue --noheader", "")

    log = output("cat log")
    starts = [line for line in log.splitlines() if "ranks start" in line]
    assert starts == ["2 ranks start at step 0", "2 ranks start at step 8"], log
    assert "samples each: equal weights" in log, log
    assert log.count("ends at step 24") == 2, log
    assert output("cat rc") == "0", log
