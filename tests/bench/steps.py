"""What the plugin adds to a Slurm step."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from sandbox import HOME, Config, Plugin, Sandbox, SandboxError

from .harness import Comparison, Target
from .setting import timed, torchrun

# Without cgroups, only a step that has whole nodes is bound.
CPUS_PER_TASK = math.ceil(len(os.sched_getaffinity(0)) / 8)
NODES = ["-N4", "--gpus-per-node=8"]
OURS = ["srun", "--dl-framework=torch", *NODES, f"-c{CPUS_PER_TASK}"]
BARE = ["srun", "--ntasks-per-node=8", *NODES, f"-c{CPUS_PER_TASK}"]


def _check_binding(cluster: Sandbox) -> None:
    table = cluster.run([*OURS, "--dl-explain", "/bin/true"], check=True).stderr
    rows = [line.split() for line in table.splitlines()]
    if sum(len(row) == 8 and row[1].isdigit() and row[6] != "-" for row in rows) != 32:
        raise SandboxError(f"the step did not bind 32 ranks:\n{table}")


def steps(build: Path) -> Iterator[Comparison]:
    """The peer's cluster has no plugin, so the cost of loading it counts too."""
    plugin = Plugin(build / "spank_dl.so")
    shares = {"build": build}
    with ExitStack() as stack:
        loaded, bare = (
            stack.enter_context(Sandbox(Config(cpus=8 * CPUS_PER_TASK, plugin=each, shares=shares)))
            for each in (plugin, None)
        )

        def settle() -> None:
            # A job that finds the last one still completing waits for the scheduler.
            loaded.cancel_jobs()
            bare.cancel_jobs()

        def step(name: str, srun: list[str], ratio: float, **slow: list[str]) -> Comparison:
            return Comparison(
                f"a 4 x 8 step of /bin/true, {name}",
                {
                    "with the plugin": timed(loaded, [*srun, "/bin/true"]),
                    "bare srun": timed(bare, [*BARE, "/bin/true"]),
                },
                [Target("bare srun", ratio)],
                runs=60,
                slow_sides={side: timed(bare, line) for side, line in slow.items()},
                settle=settle,
            )

        _check_binding(loaded)
        meeting = ["--nnodes=4", "--rdzv-backend=c10d", "--rdzv-endpoint=n1", "--no-python"]
        wrapped = ["srun", *NODES, *torchrun("--nproc-per-node=8", *meeting), "/bin/true"]
        yield step("bound by the live topology", OURS, 1.10, torchrun=wrapped)
        yield step("supervised", [*OURS, "--dl-supervise"], 1.10)
        yield step("the plugin not asked for", BARE, 1.02)
        loaded.run("lstopo-no-graphics --disallowed --of xml node.xml", check=True)
        loaded.set_plugin(Plugin(plugin.path, args=f"topology={HOME}/node.xml"))
        _check_binding(loaded)
        yield step("bound by a site's cached topology", OURS, 1.10)
