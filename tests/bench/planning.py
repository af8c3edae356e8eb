"""What planning costs, from plan_bench.cpp."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .harness import Comparison, Measurement, Target, UnavailableError
from .setting import REPO

H200 = REPO.parent / "shared/topologies/lenovo-sd665-h200.xml"


def plan_bench(build: Path, benchmark: str, *topology: Path) -> Measurement:
    program = build / "plan_bench"
    if not program.exists():
        raise UnavailableError(f"{program} is built only without --slurm")
    flags = [f"--benchmark_filter={benchmark}", "--benchmark_min_time=0.02"]

    def milliseconds() -> float:
        report = subprocess.check_output([program, "--benchmark_format=json", *flags, *topology])
        (result,) = json.loads(report)["benchmarks"]
        return float(result["real_time"]) / 1e6

    return milliseconds


def large_node(build: Path) -> Iterator[Comparison]:
    if not H200.exists():
        raise UnavailableError(f"{H200} is missing")
    yield Comparison(
        "reading and planning a node of 256 threads and 4 H200s",
        {
            "dlrun": plan_bench(build, "place_node", H200),
            "hwloc's load": plan_bench(build, "with_devices", H200),
        },
        [Target("hwloc's load", 1, allowance=2)],
    )


def large_job(build: Path) -> Iterator[Comparison]:
    for front_end, benchmark in (("dlrun", "plan_as_agent"), ("the plugin", "plan_as_tasks")):
        yield Comparison(
            f"CPU time for one node's 8 rank plans, in {front_end}",
            {
                f"of {nodes} nodes": plan_bench(build, f"{benchmark}/{nodes}$")
                for nodes in (16384, 1024)
            },
            [Target("of 1024 nodes", 0, allowance=20)],
            runs=10,
        )
