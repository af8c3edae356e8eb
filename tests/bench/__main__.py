"""Runs the benchmarks. Exits with 1 if one misses its target."""

import argparse
import os
import sys
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
sys.path[:1] = [str(REPO / "tests"), str(REPO / "slurm_configs")]

from bench import coordinator, diagnosis, local, planning, ray_start, steps, training, wheel  # noqa: E402
from bench.harness import UnavailableError, measure  # noqa: E402
from sandbox import SandboxError, slurm_version  # noqa: E402

ROWS = {
    "steps": steps.steps,
    "start": local.start,
    "wheel": wheel.wheel,
    "idle": local.idle,
    "output": local.output,
    "torch-start": training.torch_start,
    "transformers-start": training.transformers_start,
    "opens": training.opens,
    "torch-restart": training.restart_core_each,
    "restart": training.restart,
    "ray-start": ray_start.ray_start,
    "agents": local.agents,
    "slow-logs": local.slow_logs,
    "coordinator": coordinator.growth,
    "probe": diagnosis.probe,
    "inspect": diagnosis.inspect,
    "large-node": planning.large_node,
    "large-job": planning.large_job,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--runs", type=int, help="measured runs of each side (2 to 60, by row)")
    parser.add_argument("--only", action="append", choices=ROWS, help="a row to run (all)")
    args = parser.parse_args()
    if args.runs is not None and args.runs < 2:
        parser.error(f"--runs={args.runs} gives no spread; ask for 2 or more")

    build = Path(os.environ.get("DEV_BUILD_DIR", REPO / "build"))
    major, minor = slurm_version()
    print(
        f"Slurm {major}.{minor:02}, {len(os.sched_getaffinity(0))} CPUs, "
        f"load {os.getloadavg()[0]:.1f}; median [quartiles] of so many runs, and ours over it"
    )
    results = []
    for name in args.only or ROWS:
        try:
            for comparison in ROWS[name](build):
                results.append(measure(comparison, args.runs))
                print(results[-1], flush=True)
        except UnavailableError as reason:
            print(f"{name}: SKIPPED, {reason}", flush=True)
    return 0 if all(result.met for result in results) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SandboxError as error:
        print(f"dlrun: bench: {error}", file=sys.stderr)
        sys.exit(125)
