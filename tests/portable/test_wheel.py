"""An ordinary user installs the wheel, with no compiler and no checkout, and runs jobs with it."""

import re

import pytest
from portable_builds import NATIVE, python_env, self_contained, wheel_of

from git_install import BUILD, REPO
from sandbox import CHECKOUT, HOME, Config, Sandbox

WHICH_PYTHON = "import sys; print(sys.prefix)"
PIP = "pip --quiet --disable-pip-version-check install --no-index"


@pytest.fixture(scope="module")
def site():
    """Four nodes with no plugin, and the wheel in ~/dist."""
    with Sandbox(Config(shares={"dist": wheel_of(NATIVE).parent})) as cluster:
        cluster.run(f"cp -r /run/share/dist {CHECKOUT}/tests/gpu .", check=True)
        cluster.write("which.py", WHICH_PYTHON)
        hide = f"""umount {CHECKOUT}
            for path in '{BUILD}' '{REPO}' /usr/lib/gcc; do
                [ ! -d "$path" ] || mount -t tmpfs gone "$path"
            done"""
        for host in cluster.config.hosts:
            cluster.run(f"set -e; {hide}", host, root=True, check=True)
        assert cluster.run("echo 'int main;' | cc -xc -").returncode != 0
        yield cluster


@pytest.fixture(scope="module")
def venv(site):
    site.run(f"python3 -m venv env && env/bin/{PIP} dist/*.whl", timeout=300, check=True)
    return f"{HOME}/env"


def prefixes(site, line):
    return site.run(line, timeout=300, check=True).stdout.split()


def test_from_nothing_to_a_job_on_four_nodes(site):
    site.run(f"python3 -m venv first && first/bin/{PIP} dist/*.whl", timeout=300, check=True)
    site.write("rank.py", "import os; print(os.environ['RANK'], os.environ['WORLD_SIZE'])")
    line = "salloc --quiet -N4 --gpus-per-node=8 first/bin/dlrun rank.py"
    lines = site.run(line, timeout=300, check=True).stdout.splitlines()
    assert sorted(lines) == sorted(f"{rank} 32" for rank in range(32))


def test_the_command_is_the_native_program(site, venv):
    unpacked = self_contained(NATIVE) / "unpacked/dlrun"
    assert site.outside(f"{venv}/bin/dlrun").read_bytes() == unpacked.read_bytes()
    shown = site.run(f"{venv}/bin/pip show dlrun", check=True).stdout
    version = site.run(f"{venv}/bin/dlrun --version", check=True).stdout.split()[1]
    assert f"Version: {version}\n" in shown
    assert re.search("^Requires: *$", shown, re.MULTILINE)


@pytest.mark.parametrize("command", ["env/bin/dlrun", "env/bin/python -m dlrun", "linked/dlrun"])
def test_scripts_run_with_the_environments_python_on_every_node(site, venv, command):
    site.run(f"mkdir -p linked; ln -sf {venv}/bin/dlrun linked", check=True)
    line = f"salloc --quiet -N2 --gpus-per-node=1 {command} which.py"
    assert prefixes(site, line) == [venv] * 2


def test_the_user_may_name_another_python(site, venv):
    for command in ("env/bin/dlrun", "env/bin/python -m dlrun"):
        assert prefixes(site, f"PYTHON_EXEC=/usr/bin/python3 {command} which.py") == ["/usr"]
    assert prefixes(site, "env/bin/dlrun python3 which.py") == ["/usr"]


def test_the_module_passes_on_exit_codes_and_leaves_signals_alone(site, venv):
    script = "grep SigIgn /proc/self/status; printenv PYTHON_EXEC; exit 7"
    program, module = (
        site.run([*command.split(), "sh", "-c", script])
        for command in ("env/bin/dlrun", "env/bin/python -m dlrun")
    )
    assert (module.returncode, module.stdout) == (7, program.stdout)


def test_an_install_for_the_user_or_into_a_directory(site, venv):
    pip = f"PYTHONPATH=$(echo {venv}/lib/*/site-packages) python3 -m {PIP} --ignore-installed"
    site.run(f"{pip} --user --break-system-packages dist/*.whl", check=True)
    site.run(f"{pip} --target=target dist/*.whl", check=True)
    for command in (".local/bin/dlrun", "python3 -m dlrun", "PYTHONPATH=target python3 -m dlrun"):
        assert prefixes(site, f"{command} which.py") == ["/usr"]
    site.run("rm -r .local", check=True)


def test_as_a_tool_it_takes_the_python_on_path(site, venv):
    uv = python_env("uv") / "bin/uv"
    site.run(f"UV_TOOL_BIN_DIR=~/tools {uv} tool install --offline dist/*.whl", check=True)
    assert prefixes(site, f"PATH={venv}/bin:$PATH tools/dlrun which.py") == [venv]


def test_the_archive_has_the_same_program(site, venv):
    site.run("mkdir plain; tar -xf dist/*.tar.gz -C plain --strip-components=1", check=True)
    site.run(f"cmp plain/dlrun {venv}/bin/dlrun", check=True)
    assert prefixes(site, "plain/dlrun which.py") == ["/usr"]
    licences = site.read(f"{HOME}/plain/THIRD-PARTY-LICENSES")
    assert all(f"==> {name}" in licences for name in ("hwloc", "libsodium", "libfmt", "libasio"))


def test_the_gpu_checks_need_only_the_wheel_and_pytorch(site, torch_python):
    rehearsal = site.run(f"{torch_python} gpu --cpu dist/*.whl", timeout=400)
    verdicts = [line.split(":")[0].split() for line in rehearsal.stdout.splitlines()[1:]]
    assert [" ".join(words) for words in verdicts] == [
        *("not run address", "not run doctor"),
        *("ok training", "ok fork", "ok restart", "ok recorder"),
    ], rehearsal
    assert rehearsal.returncode == 0
    real = site.run(f"{torch_python} gpu dist/*.whl")
    assert (real.returncode, "CUDA finds no GPU here" in real.stdout) == (1, True)
