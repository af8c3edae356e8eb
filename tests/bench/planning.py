"""The rows that measure what binding costs."""

import json
import math
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandbox import Config, Plugin, Sandbox, SandboxError

from .harness import Comparison, UnavailableError

H200 = Path(__file__).resolve().parents[3] / "shared/topologies/lenovo-sd665-h200.xml"


def _seconds(build: Path, benchmark: str, *topology: Path) -> float:
    """One iteration of a benchmark in plan_bench.cpp."""
    program = build / "plan_bench"
    if not program.exists():
        raise UnavailableError(f"{program} is built only without --slurm")
    flags = [f"--benchmark_filter={benchmark}", "--benchmark_min_time=0.02"]
    report = subprocess.check_output([program, "--benchmark_format=json", *flags, *topology])
    (result,) = json.loads(report)["benchmarks"]
    return float(result["real_time"]) / 1e9


@contextmanager
def plan_h200(build: Path) -> Iterator[Comparison]:
    if not H200.exists():
        raise UnavailableError(f"{H200} is missing")
    yield Comparison(
        name="reading and planning a node of 256 threads and 4 H200s",
        ours=lambda: _seconds(build, "place_node", H200),
        peer_name="hwloc's load",
        peer=lambda: _seconds(build, "hwloc_load", H200),
        target=1,
        allowance=0.002,
        self_timed=True,
    )


@contextmanager
def bound_step(build: Path) -> Iterator[Comparison]:
    """Without cgroups only a step that has whole nodes is bound."""
    cpus_per_task = math.ceil(len(os.sched_getaffinity(0)) / 8)
    request = ["-N4", "--gpus-per-node=8", f"-c{cpus_per_task}"]
    ours = ["srun", "--dl-framework=torch", *request]
    peer = ["srun", "--ntasks-per-node=8", *request]
    cpus = 8 * cpus_per_task
    with (
        Sandbox(Config(cpus=cpus, plugin=Plugin(build / "spank_dl.so"))) as loaded,
        Sandbox(Config(cpus=cpus)) as bare,
    ):
        table = loaded.run([*ours, "--dl-explain", "/bin/true"], check=True).stderr
        rows = [line.split() for line in table.splitlines()]
        bound = [row for row in rows if len(row) == 8 and row[1].isdigit() and row[6] != "-"]
        if len(bound) != 32:
            raise SandboxError(f"the step did not bind 32 ranks:\n{table}")

        def settle() -> None:
            loaded.cancel_jobs()
            bare.cancel_jobs()

        yield Comparison(
            name="a bound 4 x 8 step of /bin/true, with an hwloc load allowed for each node",
            ours=lambda: loaded.run([*ours, "/bin/true"], check=True),
            peer_name="bare srun",
            peer=lambda: bare.run([*peer, "/bin/true"], check=True),
            target=1.15,
            allowance=4 * _seconds(build, "hwloc_load"),
            settle=settle,
        )
