"""Runs the benchmarks. Exits with 1 if one misses its target."""

import argparse
import os
import sys
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
sys.path[:1] = [str(REPO / "tests"), str(REPO / "slurm_configs")]

from bench.harness import UnavailableError, measure  # noqa: E402
from bench.rows import ROWS  # noqa: E402
from sandbox import SandboxError, slurm_version  # noqa: E402


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--runs", type=int, default=40, help="timed runs of each side (40)")
    parser.add_argument("--only", action="append", choices=ROWS, help="a row to run (all)")
    args = parser.parse_args()
    if args.runs < 2:
        parser.error(f"--runs={args.runs} gives no spread; ask for 2 or more")

    build = Path(os.environ.get("DEV_BUILD_DIR", REPO / "build"))
    major, minor = slurm_version()
    print(
        f"Slurm {major}.{minor:02}, {len(os.sched_getaffinity(0))} CPUs, "
        f"load {os.getloadavg()[0]:.1f}, {args.runs} interleaved runs of each side"
    )
    results = []
    for name in args.only or ROWS:
        try:
            with ROWS[name](build) as comparison:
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
