"""Builds for other machines. Each is made on first use, and kept in the build directory."""

import functools
import os
import platform
import subprocess
from pathlib import Path

from git_install import BUILD, REPO

NATIVE = platform.machine()


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options).strip()


def python_env(name):
    return Path(output(REPO / ".ci/python-env", name))


def conda_env(name):
    return Path(output(REPO / ".ci/conda-env", name))


@functools.cache
def self_contained(arch):
    """The directory that has dist/ and unpacked/."""
    directory = BUILD / "self-contained" / arch
    subprocess.run([REPO / ".ci/self-contained", arch, directory], check=True)
    return directory


def wheel_of(arch):
    [wheel] = self_contained(arch).glob("dist/*.whl")
    return wheel


def conda_toolchain(name):
    """The variables that activating this environment sets for a build."""
    env = conda_env(name)
    return {
        "PATH": f"{env}/bin:/usr/bin:/bin",
        "CXX": f"{env}/bin/{NATIVE}-conda-linux-gnu-c++",
        "CMAKE_PREFIX_PATH": str(env),
    }


def build_plugin(name, variables, *options, targets=("spank_dl",)):
    """Of this machine's headers, the compiler sees only Slurm's."""
    directory = BUILD / "toolchains" / name
    slurm = directory / "slurm-headers/slurm"
    slurm.parent.mkdir(parents=True, exist_ok=True)
    if not slurm.exists():
        slurm.symlink_to("/usr/include/slurm")
    options = (f"-DSLURM_INCLUDE_DIR={slurm.parent}", "-DCUDA_INCLUDE_DIR=OFF", *options)
    for command in (
        ["cmake", "-S", REPO, "-B", directory, *options],
        ["cmake", "--build", directory, "--parallel", str(os.cpu_count()), "--target", *targets],
    ):
        subprocess.run(command, env=variables, check=True)
    return directory
