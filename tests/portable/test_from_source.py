"""pip builds dlrun from a git URL, rpmbuild from a tar file, and ./dev package makes the rest."""

import subprocess

import pytest
from portable_builds import NATIVE, conda_toolchain, output, python_env, self_contained

from git_install import BUILD, REPO, fresh_clone
from sandbox import HOME, Config, Plugin, Sandbox
from task_report import srun


def test_pip_builds_from_a_git_url_with_conda_forges_compiler():
    """The sandbox reaches no index, so the build backend comes from an environment."""
    [backend] = python_env("wheel").glob("lib/*/site-packages")
    toolchain = " ".join(f"{name}={value}" for name, value in conda_toolchain("newest").items())
    url = f"git+file://{HOME}/origin.git#subdirectory=launcher/python"
    with fresh_clone() as clone:
        script = f"""cd; python3 -m venv env; echo 'import sys; print(sys.prefix)' > which.py
            {toolchain} PYTHONPATH={backend} env/bin/pip install --no-build-isolation '{url}' >&2
            env/bin/dlrun which.py"""
        assert clone.run(script).stdout == f"{HOME}/env\n"


def unpack_rpm(package, directory):
    subprocess.run(f"rpm2cpio '{package}' | cpio -id", shell=True, cwd=directory, check=True)


@pytest.fixture(scope="module")
def rpms(tmp_path_factory):
    """Debian's packages are in no rpm database, hence --nodeps."""
    directory = tmp_path_factory.mktemp("rpmbuild") / "RPMS"
    name = output(BUILD / "dlrun", "--version").replace(" ", "-")
    with fresh_clone() as clone:
        clone.run(f"""git archive --prefix={name}/ --output={HOME}/{name}.tar.gz HEAD
            cd; rpmbuild --nodeps -tb {name}.tar.gz""")
        clone.keep("rpmbuild/RPMS", directory)
    return directory / NATIVE


def test_rpmbuild_makes_a_plugin_for_the_slurm_that_is_there(rpms, slurm_version, tmp_path):
    year, month = slurm_version
    [plugin] = rpms.glob(f"dlrun-slurm{year}.{month:02}-*.rpm")
    needs = output("rpm", f"--dbpath={tmp_path}/db", "-qp", "--requires", plugin).splitlines()
    assert {f"slurm >= {year}.{month:02}", f"slurm < {year}.{month + 1:02}"} <= set(needs)

    tmp_path.chmod(0o755)
    for package in rpms.iterdir():
        unpack_rpm(package, tmp_path)
    line = (tmp_path / "etc/slurm/plugstack.conf.d/dlrun.conf").read_text().splitlines()[-1]
    _, path, launcher = line.split()
    assert launcher == "dlrun=/usr/bin/dlrun"
    config = Config(plugin=Plugin(tmp_path / path[1:]), shares={"build": tmp_path / "usr/bin"})
    with Sandbox(config) as cluster:
        for mode in ("", "--dl-supervise"):
            srun(cluster, f"{mode} -N2 --gpus-per-node=2").assert_rank_per_gpu([2, 2])


def test_our_deb_and_rpm_ship_the_wheels_dlrun(tmp_path):
    subprocess.run([REPO / "dev", "package", NATIVE], check=True)
    expected = (self_contained(NATIVE) / "unpacked/dlrun").read_bytes()
    packages = BUILD / "packages"
    [deb], [rpm] = packages.glob("dlrun_*.deb"), packages.glob("dlrun-[0-9]*.rpm")
    subprocess.run(["dpkg-deb", "--extract", deb, tmp_path / "deb"], check=True)
    unpack_rpm(rpm, tmp_path)
    for root in (tmp_path / "deb", tmp_path):
        assert (root / "usr/bin/dlrun").read_bytes() == expected
    assert output("dpkg-deb", "--field", deb, "Depends").split(" (")[0] == "libc6"
    assert len([*packages.glob("*.whl"), *packages.glob("*.tar.gz")]) == 2
