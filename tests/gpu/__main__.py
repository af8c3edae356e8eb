"""Runs every check that needs a real GPU, with no network and no build, within five minutes.

Run it with a Python that has PyTorch: python tests/gpu [WHEEL]
"""

from __future__ import annotations

import argparse
import importlib.util
import shutil
import sys
import tempfile
import time
import zipfile
from pathlib import Path

sys.dont_write_bytecode = True

from gpu_checks import CHECKS, TRAINING_CHECKS, CheckError, Machine  # noqa: E402

SECONDS = 285


def unpack_dlrun(wheel: Path, directory: str) -> str:
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if name.endswith("/scripts/dlrun")]
        if not names:
            raise zipfile.BadZipFile("it holds no dlrun")
        program = Path(archive.extract(names[0], directory))
    program.chmod(0o755)
    return str(program)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python tests/gpu", description=__doc__)
    parser.add_argument("wheel", nargs="?", type=Path, help="dlrun's wheel (the installed dlrun)")
    parser.add_argument("--only", action="append", choices=CHECKS, help="a check to run (all)")
    parser.add_argument("--cpu", action="store_true", help="rehearse on CPUs, with Gloo")
    args = parser.parse_args()
    if set(args.only or CHECKS) & set(TRAINING_CHECKS) and not importlib.util.find_spec("torch"):
        parser.error(f"{sys.executable} has no PyTorch; run this with a Python that has it")

    with tempfile.TemporaryDirectory() as directory:
        try:
            beside_python = shutil.which("dlrun", path=Path(sys.executable).parent)
            installed = beside_python or shutil.which("dlrun")
            dlrun = unpack_dlrun(args.wheel, directory) if args.wheel else installed
        except (OSError, zipfile.BadZipFile) as error:
            parser.error(f"cannot use the wheel {args.wheel}: {error}")
        if not dlrun:
            parser.error("dlrun is not installed; give the path of its wheel")
        machine = Machine(dlrun, Path(directory), args.cpu, time.monotonic() + SECONDS)
        return run_checks(machine, args.only or list(CHECKS))


def run_checks(machine: Machine, names: list[str]) -> int:
    try:
        print(machine.describe(), flush=True)
    except CheckError as error:
        print(f"FAILED   {error}")
        return 1
    failures = 0
    for name in names:
        started = time.monotonic()
        if machine.on_cpus and name not in TRAINING_CHECKS:
            print(f"not run  {name}: it needs a GPU", flush=True)
            continue
        try:
            result = f"ok       {name}: {CHECKS[name](machine)}"
        except CheckError as error:
            result = f"FAILED   {name}: {error}"
            failures += 1
        print(f"{result} ({time.monotonic() - started:.0f} s)", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
