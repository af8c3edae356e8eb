"""Seeded ways of asking Slurm for GPUs, tasks and CPUs, and the check of what came of each."""

import random
import re
from collections import Counter
from dataclasses import dataclass

from sandbox import HOME
from task_report import REPORT, TORCH, run, salloc, sbatch

GPUS = (4, 4, 4, 2)
PARTITIONS = (
    "PartitionName=whole Nodes=n[1-3] OverSubscribe=EXCLUSIVE",
    "PartitionName=uneven Nodes=n[3-4] OverSubscribe=EXCLUSIVE",
)
MODES = ("plain", "supervised", "dlrun")

_PROGRAM = f"{HOME}/report-job"
_SCRIPT = f"""#!/bin/sh
[ "$RANK" != 0 ] || export REPORTED_JOB="$(scontrol --details show job "$SLURM_JOB_ID")"
exec {REPORT}
"""


@dataclass(frozen=True)
class Request:
    command: str
    flags: str
    framework_in_job: bool

    def run(self, cluster, mode):
        cluster.write(_PROGRAM, _SCRIPT, mode=0o755)
        ours = {"plain": TORCH, "supervised": f"{TORCH} --dl-supervise", "dlrun": ""}[mode]
        program = f"dlrun {_PROGRAM}" if mode == "dlrun" else _PROGRAM
        if self.command == "srun":
            return run(cluster, f"srun {ours} {self.flags} {program}")
        in_job, in_step = (ours, "") if self.framework_in_job else ("", ours)
        script = program if mode == "dlrun" else f"srun {in_step} {program}"
        return {"salloc": salloc, "sbatch": sbatch}[self.command](
            cluster, f"{in_job} {self.flags}", script
        )

    def runs_without_us(self, cluster):
        line = f"srun --immediate=2 {self.flags} true"
        if self.command != "srun":
            line = f"salloc --immediate=2 {self.flags} srun --immediate=2 true"
        return cluster.run(line).returncode == 0

    def fails_in_sbatch_without_us(self, cluster):
        """sbatch cannot refuse to wait, so it is asked only about what salloc has run."""
        return self.command == "sbatch" and sbatch(cluster, self.flags, "srun true").status != 0


def requests(seed):
    """Without end. Slurm itself refuses some."""
    draw = random.Random(seed)
    while True:
        nodes, each = draw.choice([1, 2, 2, 3]), draw.choice([1, 2, 3, 4])
        total = draw.randint(nodes, nodes * 4)
        gpus = [
            "",
            f"--gpus-per-node={each}",
            f"--gpus-per-node=a100:{each}",
            f"--gres=gpu:{each}",
            f"--gres=gpu:a100:{each}",
            f"--gpus={total}",
            f"-G a100:{total}",
            f"--gpus={nodes * each} --gpus-per-node={each}",
            f"--gpus-per-task={each} -n{nodes}",
            f"--gpus-per-task=1 --gpus={total}",
            f"--gpus-per-task=1 --ntasks-per-node={each}",
            f"--gpus-per-socket={each} --sockets-per-node=1",
            f"--gpus={total} --ntasks-per-gpu=1",
        ]
        tasks = [f"-n{nodes}", f"-n{total}", "--ntasks-per-node=1", f"--ntasks-per-node={each}"]
        cpus = ["-c2", "-c4", "-c16", "--cpus-per-gpu=2", "--mem=1G", "--hint=nomultithread"]
        whole = ["--exclusive", "-p whole", "-p uneven", "--exclusive -w n[1-2]"]
        parts = [
            draw.choice([f"-N{nodes}"] * 5 + [""]),
            draw.choice(["", *gpus]),
            draw.choice([""] * 7 + tasks),
            draw.choice([""] * 5 + cpus),
            draw.choice([""] * 7 + whole),
        ]
        command = draw.choice(["srun", "srun", "salloc", "sbatch"])
        yield Request(command, " ".join(filter(None, parts)), draw.random() < 0.5)


def _expand(ranges):
    bounds = [part.split("-") for part in ranges.split(",")]
    return [number for ends in bounds for number in range(int(ends[0]), int(ends[-1]) + 1)]


def _held(job):
    found = re.findall(r" Nodes=n\[?([\d,-]+)\]? .*IDX:([\d,-]+)", job)
    return {
        (f"n{n}", gpu) for nodes, gpus in found for n in _expand(nodes) for gpu in _expand(gpus)
    }


def _opened(task):
    """The GPU that is cuda:LOCAL_RANK. No cgroup renumbers them on a sandbox."""
    seen = task.get("CUDA_VISIBLE_DEVICES", "").split(",")
    index = int(task["LOCAL_RANK"])
    found = index < len(seen) and seen[index].isdigit()
    return (task["REPORTED_HOST"], int(seen[index])) if found else None


def find_fault(outcome):
    """What is wrong with a run that ended well, or None."""
    ranks = sorted(int(task["RANK"]) for task in outcome.tasks)
    if (
        not ranks
        or outcome.values("WORLD_SIZE") != {str(len(ranks))}
        or ranks != list(range(len(ranks)))
    ):
        return "the ranks are not one world"
    held = _held(next(task["REPORTED_JOB"] for task in outcome.tasks if task["RANK"] == "0"))
    opened = Counter(map(_opened, outcome.tasks))
    without = opened.pop(None, 0)
    idle = len(held - set(opened))
    crowded = (held and without > 0) or max(opened.values(), default=0) > 1
    said_idle = [
        int(n) for n in re.findall(r"(\d+) (?:GPUs?|of them) will be idle", outcome.stderr)
    ]
    said_crowded = re.search(r"share (\d+ )?GPUs?|ranks? on \S+ ha\w+ no GPU", outcome.stderr)
    faults = {
        "a rank opens a GPU that the job does not hold": not set(opened) <= held,
        "GPUs are idle or shared, and nothing says so": (idle or crowded)
        and not (said_idle or said_crowded),
        f"more GPUs are said to be idle than the {idle} that are": max(said_idle, default=0) > idle,
        "ranks are said to share GPUs, but none do": said_crowded and not crowded,
    }
    return next((fault for fault, holds in faults.items() if holds), None)
