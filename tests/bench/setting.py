"""What the rows share: sandbox hosts, the peers' commands, and a stopwatch."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from sandbox import CHECKOUT, HEAD, Config, Sandbox

from .harness import Measurement

REPO = Path(__file__).resolve().parents[2]
PROGRAMS = f"{CHECKOUT}/tests/bench/programs"

HYDRA = ["mpiexec.hydra", "-n", "8"]
OPEN_MPI = ["mpirun.openmpi", "--oversubscribe", "-n", "8"]
DLRUN = ["dlrun", "--nproc-per-node=8"]


@cache
def bin_of(environment: str) -> str:
    line = [f"{REPO}/.ci/python-env", environment]
    return subprocess.check_output(line, text=True).strip() + "/bin"


def torch_bin() -> str:
    return bin_of("torch")


def torchrun(*flags: str) -> list[str]:
    return [f"{torch_bin()}/torchrun", *(flags or ("--standalone", "--nproc-per-node=8"))]


@contextmanager
def one_host(build: Path) -> Iterator[Sandbox]:
    """The peers listen on every interface, so they too run in a sandbox."""
    with Sandbox(Config(gpus=[0], slurm=False, shares={"build": build})) as sandbox:
        yield sandbox


def program(sandbox: Sandbox, name: str, *arguments: str, host: str = HEAD) -> Measurement:
    """The number that a script in programs/ prints."""
    words = ["python3", f"{PROGRAMS}/{name}", *arguments]
    return lambda: float(sandbox.run(words, host, timeout=600, check=True).stdout)


def timed(sandbox: Sandbox, command: Sequence[str], until: str = "") -> Measurement:
    """Milliseconds to the command's end, or to its printing `until`. Timed inside the sandbox."""
    return program(sandbox, "stopwatch.py", until, *command)
