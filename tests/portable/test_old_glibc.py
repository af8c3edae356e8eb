"""The self-contained dlrun of each architecture, on RHEL 8's own glibc and nothing else."""

import json
import re
import subprocess

import pytest
from portable_builds import NATIVE, conda_env, output, python_env, self_contained, wheel_of

from sandbox import HOME, SHARES, Config, Sandbox
from sandbox.config import UID

pytestmark = pytest.mark.parametrize("arch", ["x86_64", "aarch64"], scope="module")

ROOT = f"{HOME}/root"


@pytest.fixture(scope="module")
def dlrun(arch):
    """Runs it in a root with that glibc. Ranks, and an emulator if need be, bring their own."""
    sysroot = conda_env(f"glibc-{arch}") / f"{arch}-conda-linux-gnu/sysroot"
    shares = {"dlrun": self_contained(arch) / "unpacked"}
    with Sandbox(Config(gpus=(0,), slurm=False, shares=shares)) as host:
        setup = f"""set -e
            mkdir -p {ROOT}/{{lib64,proc,sys,dev,tmp,bin}}
            cd {ROOT}; chmod 1777 tmp; ln -s lib64 lib
            cp -a {sysroot}/lib64/{{ld-,lib{{c,m,dl,rt,util,pthread,resolv}}[.-]}}* lib64
            cp -a {sysroot}/lib64/libc-2.28.so lib64
            cp -nL {sysroot}/lib/ld-linux* lib64
            cp {SHARES}/dlrun/dlrun /bin/busybox /usr/bin/qemu-{arch}-static bin
            for each in proc sys dev; do mount --rbind /$each $each; done"""
        host.run(setup, root=True, check=True)
        emulator = [] if arch == NATIVE else [f"/bin/qemu-{arch}-static"]
        start = ["chroot", f"--userspec={UID}:{UID}", ROOT, *emulator, "/bin/dlrun"]
        yield lambda *words: host.run([*start, *words], root=True, timeout=300)


def test_the_wheel_is_small_and_auditwheel_accepts_it(arch):
    wheel = wheel_of(arch)
    assert wheel.name.endswith(f"-py3-none-manylinux_2_28_{arch}.whl")
    assert wheel.stat().st_size < 3_000_000
    shown = " ".join(output(python_env("wheel") / "bin/auditwheel", "show", wheel).split())
    tag = re.search(rf'following platform tag: "manylinux_2_(\d+)_{arch}"', shown)
    assert tag, shown
    assert int(tag[1]) <= 28


def test_it_is_hardened(arch):
    command = ["readelf", "--wide", "--segments", "--dynamic", "--dyn-syms"]
    text = subprocess.check_output([*command, self_contained(arch) / "unpacked/dlrun"], text=True)
    for sign in ("type is DYN", "GNU_RELRO", "BIND_NOW", "GNU_STACK .* RW  ", "__read_chk"):
        assert re.search(sign, text), sign
    # The program is stripped, and the compiler gives it a __stack_chk_fail of its own.
    archive = self_contained(arch) / "build/launcher/libdlrun_io.a"
    assert "__stack_chk_fail" in output("readelf", "--wide", "--syms", archive)


def test_ranks_run_fail_and_restart(dlrun):
    script = "echo $RANK/$WORLD_SIZE; [ $TORCHELASTIC_RESTART_COUNT$RANK != 01 ] || kill -USR2 $$"
    flags = ["--nproc-per-node=2", "--max-restarts=1", "--log-dir=/tmp", "--hang-timeout=1m"]
    result = dlrun(*flags, "/bin/busybox", "sh", "-c", script)
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.split()[-2:]) == ["0/2", "1/2"]
    assert re.search("rank 1 on head.* killed by SIGUSR2(.|\n)*restart 1 of 1", result.stderr)


def test_an_exception_finds_its_handler(dlrun):
    result = dlrun("--nnodes=many", "/bin/busybox")
    assert (result.returncode, "'many' is not valid for --nnodes" in result.stderr) == (2, True)


def test_it_reads_the_machine_as_the_ordinary_build_does(dlrun, hosts):
    flags = ["--dry-run", "--json", "--nproc-per-node=1", "/bin/busybox"]
    alone, usual = (
        json.loads(result.stdout)["ranks"][0]
        for result in (dlrun(*flags), hosts.run(["dlrun", *flags]))
    )
    assert usual["cpus"]
    assert (alone["cpus"], alone["numa"]) == (usual["cpus"], usual["numa"])
