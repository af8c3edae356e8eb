"""A user builds dlrun with neither Slurm nor root, and runs it where there is only glibc."""

import json
import re
import subprocess

import pytest

from etcd import Etcd
from git_install import REPO, fresh_clone
from sandbox import HOME
from sandbox.config import UID

pytestmark = pytest.mark.launcher

ROOT = f"{HOME}/root"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """A host with dlrun in ROOT, beside glibc and a shell to be the ranks."""
    sources = tmp_path_factory.mktemp("sources")  # The host has no network.
    subprocess.run([REPO / ".ci/apt-download", sources, "source", "hwloc"], check=True)
    [source] = sources.glob("*.orig.tar.bz2")
    with fresh_clone() as clone:
        clone.host.outside(source.name).write_bytes(source.read_bytes())
        clone.host.run("mount -t tmpfs gone /usr/include/slurm", root=True, check=True)
        options = f"-DDLRUN_GLIBC_ONLY=ON -DDLRUN_HWLOC_SOURCE={HOME}/{source.name}"
        assert "spank_dl.so will not be built" in clone.build(options)
        clone.run(f'cmake --install "$BUILD" --prefix {ROOT}')
        glibc = subprocess.check_output(["dpkg-query", "--listfiles", "libc6"], text=True).split()
        libraries = " ".join(path for path in glibc if re.search(r"\.so\.\d+$", path))
        clone.run(f"""
            cp --parents {libraries} /bin/sh {ROOT}
            cp --parents "$(readelf -p .interp /bin/sh | grep -o '/.*')" {ROOT}
            mkdir {ROOT}/{{proc,sys,dev,tmp}}""")
        mounts = f"for each in proc sys dev; do mount --rbind /$each {ROOT}/$each; done"
        clone.host.run(mounts, root=True, check=True)
        yield clone.host


def in_root(host, *command):
    return host.run(["chroot", f"--userspec={UID}:{UID}", ROOT, *command], root=True)


def test_nothing_of_the_plugin_is_installed(host):
    found = host.run(f"find {ROOT}/{{bin,lib*,etc,share/man}} ! -type d").stdout
    assert f"{ROOT}/bin/dlrun" in found
    assert "spank" not in found
    assert "plugstack" not in found


def test_ranks_run_and_restart_with_only_glibc(host):
    script = "echo $RANK/$WORLD_SIZE; [ $TORCHELASTIC_RESTART_COUNT$RANK != 01 ]"
    flags = ["--nproc-per-node=2", "--max-restarts=1", "--log-dir=/tmp", "--grace=1.5"]
    result = in_root(host, "/bin/dlrun", *flags, "/bin/sh", "-c", script)
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.split()[-2:]) == ["0/2", "1/2"]
    assert "restart 1 of 1" in result.stderr


def test_a_job_meets_through_etcd_with_only_glibc(host):
    flags = ["/bin/dlrun", "--rdzv-backend=etcd", "--rdzv-id=alone"]
    with Etcd(host):
        plain, secure = (
            in_root(
                host, *flags, f"--rdzv-endpoint={scheme}://127.0.0.1", "/bin/sh", "-c", "echo ran"
            )
            for scheme in ("http", "https")
        )
    assert (plain.returncode, plain.stdout) == (0, "ran\n"), plain.stderr
    assert (secure.returncode, "TLS to etcd needs OpenSSL" in secure.stderr) == (125, True)


def test_an_exception_finds_its_handler(host):
    result = in_root(host, "/bin/dlrun", "--nnodes=many", "/bin/sh")
    assert result.returncode == 2
    assert "'many' is not valid for --nnodes" in result.stderr


def test_it_reads_the_machine_as_the_shared_hwloc_does(host, hosts):
    flags = ["--dry-run", "--json", "--nproc-per-node=1", "/bin/sh"]
    results = in_root(host, "/bin/dlrun", *flags), hosts.run(["dlrun", *flags])
    alone, usual = (json.loads(result.stdout)["ranks"][0] for result in results)
    assert usual["cpus"]
    assert (alone["cpus"], alone["numa"]) == (usual["cpus"], usual["numa"])


def test_the_root_would_not_run_an_ordinary_build(host, hosts):
    host.outside(f"{ROOT}/tmp/dlrun").write_bytes(
        hosts.outside("/run/share/build/dlrun").read_bytes()
    )
    host.outside(f"{ROOT}/tmp/dlrun").chmod(0o755)
    assert "error while loading shared libraries" in in_root(host, "/tmp/dlrun", "-h").stderr
