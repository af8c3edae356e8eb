"""What tasks report through vm_probe, and the checks that several tests make of it."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from . import wiring
from .guest import Guest

PROBE = "vm_probe"
OVERFILL_MIB = wiring.MIB_PER_SOCKET + 32
SRUN = "srun --dl-framework=torch"


def numbers(ranges: str) -> frozenset[int]:
    """The kernel's list format, such as 0-3,8."""
    bounds = [part.split("-") for part in ranges.split(",") if part]
    return frozenset(n for ends in bounds for n in range(int(ends[0]), int(ends[-1]) + 1))


@dataclass(frozen=True)
class Task:
    cpus: frozenset[int]
    """Its affinity."""
    cpuset: frozenset[int]
    """The CPUs of its cgroup. Under task/cgroup these are the step's."""
    cgroup: str
    policy: str
    """Its memory policy in the words of numa_maps: default, bind:0, prefer:1, ..."""
    pages: dict[int, int]
    """Where the memory that it filled lies, by NUMA node."""
    minors: list[int]
    """The GPUs' device files that it may open."""
    uid: int
    env: dict[str, str] = field(repr=False)

    @classmethod
    def parse(cls, line: str) -> Self:
        report = json.loads(line)
        memory = report["memory"]
        return cls(
            cpus=numbers(report["affinity"]),
            cpuset=numbers(report["cpuset"]),
            cgroup=report["cgroup"],
            policy=memory.partition(" anon=")[0],
            pages={int(node): int(count) for node, count in re.findall(r"N(\d+)=(\d+)", memory)},
            minors=report["minors"],
            uid=report["uid"],
            env=dict(variable.split("=", 1) for variable in report["variables"]),
        )

    @property
    def visible_gpus(self) -> list[wiring.Gpu]:
        """CUDA's rule: the GPUs that open, in PCI order, picked by CUDA_VISIBLE_DEVICES."""
        allowed = [gpu for gpu in wiring.GPUS if gpu.minor in self.minors]
        if "CUDA_VISIBLE_DEVICES" not in self.env:
            return allowed
        named = {str(index): gpu for index, gpu in enumerate(allowed)}
        named |= {gpu.uuid: gpu for gpu in allowed}
        return [named[name] for name in self.env["CUDA_VISIBLE_DEVICES"].split(",") if name]

    @property
    def gpu(self) -> wiring.Gpu:
        """The GPU that cuda:LOCAL_RANK opens."""
        return self.visible_gpus[int(self.env["LOCAL_RANK"])]

    @property
    def preferred_nodes(self) -> frozenset[int]:
        """Empty unless its memory policy is one that spills over."""
        mode, _, nodes = self.policy.partition(":")
        return numbers(nodes if mode.startswith("prefer") else "")


@dataclass(frozen=True)
class Outcome:
    status: int
    tasks: list[Task]
    """In the order of their ranks."""
    stderr: str

    @property
    def notices(self) -> list[str]:
        """Our messages, but for the one that says how many tasks srun starts."""
        ours = [line for line in self.stderr.splitlines() if line.startswith("dlrun:")]
        return [line for line in ours if "--ntasks-per-node=" not in line]

    @property
    def masks(self) -> list[frozenset[int]]:
        return [task.cpus for task in self.tasks]


def launch(guest: Guest, line: str, *, check: bool = True, **options: Any) -> Outcome:
    """Run a line that starts probes. Takes the options of Guest.run."""
    result = guest.run(line, check=check, **options)
    tasks = [Task.parse(report) for report in result.stdout.splitlines()]
    tasks.sort(key=lambda task: int(task.env.get("RANK") or task.env.get("SLURM_PROCID", "0")))
    return Outcome(result.returncode, tasks, result.stderr)


def assert_near_their_gpus(tasks: Sequence[Task], count: int) -> None:
    """`count` ranks, each with a GPU of its own, and with CPUs and memory on that GPU's socket."""
    assert len(tasks) == len({task.gpu for task in tasks}) == count
    for task in tasks:
        assert task.env["DL_GPU_PCI"] == task.gpu.pci
        assert task.cpus <= wiring.cpus_of(task.gpu.socket)
        assert task.preferred_nodes == {task.gpu.socket}


def assert_share_out(tasks: Sequence[Task], cpus: Iterable[int]) -> None:
    """Each of `cpus` belongs to exactly one rank."""
    assert sorted(cpu for task in tasks for cpu in task.cpus) == sorted(cpus)


def assert_share_out_whole_cores(tasks: Sequence[Task], cpus: Iterable[int]) -> None:
    assert_share_out(tasks, cpus)
    for task in tasks:
        assert task.cpus == wiring.whole_cores(task.cpus)


def assert_spilled(task: Task) -> None:
    """A task that filled OVERFILL_MIB got all of it, and most beside its GPU."""
    near, far = task.gpu.socket, 1 - task.gpu.socket
    assert task.preferred_nodes == {near}
    assert sum(task.pages.values()) * 4096 == OVERFILL_MIB << 20
    assert task.pages[near] > task.pages[far] > 0


def assert_explained(outcome: Outcome) -> None:
    """Each rank has one row, which holds its number, its GPU's address, its CPUs and its node."""
    for task in outcome.tasks:
        [row] = [line for line in outcome.stderr.splitlines() if task.gpu.pci in line]
        rank, *cells = row.removeprefix("dlrun:").split()
        cpus, numa = cells[cells.index(task.gpu.pci) + 1 :][:2]
        assert rank == task.env["RANK"]
        assert (numbers(cpus), numbers(numa)) == (task.cpus, task.preferred_nodes)
