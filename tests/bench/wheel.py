"""The wheel: how soon a user has a job running with it, and how fast its dlrun starts."""

import platform
import subprocess
from collections.abc import Iterator
from pathlib import Path

from sandbox import SHARES, Config, Sandbox

from .harness import Comparison, Target
from .setting import DLRUN, HYDRA, REPO, timed

INSTALL_AND_RUN = f"""set -e; cd "$(mktemp --directory -p ~)"; echo pass > rank.py
    python3 -m venv env
    env/bin/pip --quiet --disable-pip-version-check install --no-index {SHARES}/wheel/dist/*.whl
    salloc --quiet -N4 --gpus-per-node=8 env/bin/dlrun rank.py"""


def wheel(build: Path) -> Iterator[Comparison]:
    directory = build / "self-contained" / platform.machine()
    subprocess.run([REPO / ".ci/self-contained", platform.machine(), directory], check=True)
    with Sandbox(Config(shares={"wheel": directory})) as cluster:
        dlrun = [f"{SHARES}/wheel/unpacked/dlrun", *DLRUN[1:], "--bind=none"]
        yield Comparison(
            "8 ranks of /bin/true, --bind=none, with the wheel's dlrun",
            {
                "dlrun": timed(cluster, [*dlrun, "/bin/true"]),
                "hydra": timed(cluster, [*HYDRA, "/bin/true"]),
            },
            [Target("hydra", 1)],
        )
        yield Comparison(
            "a new venv, pip install, and a job of 4 x 8 ranks with no plugin",
            {
                "all three": timed(cluster, ["bash", "-c", INSTALL_AND_RUN]),
                "the venv": timed(cluster, ["bash", "-c", "python3 -m venv $(mktemp -d -p ~)"]),
            },
            [Target("the venv", 0, allowance=10_000)],
            runs=3,
        )
