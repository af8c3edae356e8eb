"""Ranks in pyxis's containers, with our plugin listed before it and after it.

By default a stand-in plays pyxis. With --pyxis=PREFIX these run on the real one: PREFIX has
spank_pyxis.so, and an enroot with 50-slurm-pytorch.sh that is set up for /run/share/pyxis.
"""

import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from conftest import BUILD as OUTSIDE
from sandbox import BUILD, HOME, Config, Sandbox
from sandbox.slurm import PLUGSTACK
from task_report import REPORT, TORCH, run, sbatch

PORTS = range(21000, 21101)
MOUNTS = f"--container-mounts={REPORT},{HOME}/reported"
TWO_BY_TWO = "-N2 --gpus-per-node=2"
both_modes = pytest.mark.parametrize("mode", ["", "--dl-max-restarts=1"], ids=["plain", "agents"])


def write_image(root, files, variables):
    """An image with no C library, unless `files` brings one."""
    for directory in ("bin", "usr/bin", "etc", "tmp"):
        (root / directory).mkdir(parents=True)
    shutil.copy("/bin/busybox", root / "bin/sh")
    (root / "usr/bin/env").symlink_to("../../bin/sh")
    for source, target in files.items():
        (root / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / target)
    (root / "etc/environment").write_text(f"PATH=/usr/bin:/bin\nINSIDE=yes\n{variables}")
    (root / "etc/rc").write_text('exec "$@"\n')


@pytest.fixture(scope="module")
def site(plugin, pytestconfig):
    """A cluster with the images `torch`, `master` and `dlrun`, and pyxis's line for plugstack."""
    real = pytestconfig.getoption("pyxis")
    ours = replace(plugin, args=f"port-range={PORTS[0]}-{PORTS[-1]}")
    shares = {"build": OUTSIDE} | ({"pyxis": real} if real else {})
    config = Config(gpus=(4, 4), plugin=ours, shares=shares, path=["/run/share/pyxis/bin"])
    listed = subprocess.check_output(["ldd", OUTSIDE / "dlrun"], text=True)
    dlrun = {path: path[1:] for path in re.findall(r"(/\S+) \(0x", listed)}
    torch = "PYTORCH_VERSION=2.9\n"
    with Sandbox(config) as cluster:
        for name, files, variables in [
            ("torch", {}, torch),
            ("master", {}, "MASTER_ADDR=elsewhere\nMASTER_PORT=1234\nWORLD_SIZE=1\nMINE=image\n"),
            ("dlrun", dlrun | {OUTSIDE / "dlrun": "usr/bin/dlrun"}, torch),
        ]:
            write_image(cluster.outside(f"{name}.files"), files, variables)
            pack = "mksquashfs {0}.files {0} -quiet" if real else "mv {0}.files {0}"
            cluster.run(pack.format(name), root=True, check=True)
        line = f"required {BUILD}/pyxis_stand_in.so\n"
        if real:
            line = "required /run/share/pyxis/spank_pyxis.so runtime_path=/tmp/pyxis\n"
            for node in config.nodes:
                cluster.run("mkdir -m 777 /tmp/pyxis", node, root=True, check=True)
        yield cluster, [cluster.read(PLUGSTACK), line]


@pytest.fixture(params=["dlrun first", "pyxis first"])
def pyxis(site, request):
    cluster, lines = site
    cluster.write(PLUGSTACK, "".join(lines[:: 1 if "dlrun" in request.param else -1]), root=True)
    return cluster


def in_image(cluster, image, flags, program=REPORT, **options):
    outcome = run(
        cluster, f"srun --container-image={HOME}/{image} {MOUNTS} {flags} {program}", **options
    )
    assert outcome.value("INSIDE") == "yes", outcome.stderr
    return outcome


@both_modes
@pytest.mark.parametrize("image", ["torch", "master"])
def test_the_master_is_ours_whatever_the_image_or_the_hook_sets(pyxis, image, mode):
    outcome = in_image(pyxis, image, f"{TORCH} {mode} {TWO_BY_TWO}")
    outcome.assert_rank_per_gpu([2, 2])
    outcome.assert_said("starting one task per GPU")
    assert (outcome.value("MASTER_ADDR"), int(outcome.value("MASTER_PORT")) in PORTS) == (
        "n1",
        True,
    )


@both_modes
def test_the_users_own_master_and_container_env_are_kept(pyxis, mode):
    env = {"MASTER_PORT": "23456", "MINE": "host"}
    outcome = in_image(
        pyxis, "master", f"{TORCH} {mode} {TWO_BY_TWO} --container-env=MINE", env=env
    )
    assert (outcome.value("MASTER_PORT"), outcome.value("MINE")) == ("23456", "host")


@both_modes
def test_a_rank_that_sees_only_its_gpu_opens_the_first(pyxis, mode):
    outcome = in_image(pyxis, "torch", f"{TORCH} {mode} {TWO_BY_TWO} --dl-gpu-visibility=own")
    assert (outcome.value("LOCAL_RANK"), outcome.values("CUDA_VISIBLE_DEVICES")) == (
        "0",
        {"0", "1"},
    )
    assert outcome.values("RANK") == {"0", "1", "2", "3"}


@pytest.mark.parametrize("given", ["logs/a", "~/logs/%j/b"])
def test_logs_outlive_the_container(pyxis, given):
    pyxis.run("rm -rf logs", check=True)
    program = f"/bin/sh -c 'echo from $RANK; {REPORT}'"
    outcome = in_image(pyxis, "torch", f"{TORCH} {TWO_BY_TWO} --dl-log-dir={given}", program)
    job = outcome.value("SLURM_JOB_ID")
    (directory,) = pyxis.outside(given.removeprefix("~/").replace("%j", job)).iterdir()
    assert directory.name.startswith(f"{job}-")
    assert (directory / "summary.json").is_file()
    assert [(directory / f"attempt_0/{rank}/stdout.log").read_text() for rank in range(4)] == [
        f"from {rank}\n" for rank in range(4)
    ]


def test_dlrun_as_the_task_is_not_taken_in_by_the_hooks_variables(pyxis):
    outcome = in_image(pyxis, "dlrun", TWO_BY_TWO, f"dlrun {REPORT}")
    outcome.assert_rank_per_gpu([2, 2])
    assert int(outcome.value("MASTER_PORT")) < 30000


def test_dlrun_as_the_task_says_how_to_keep_its_logs(pyxis):
    program = f"dlrun --log-dir=/tmp/logs {REPORT}"
    outcome = in_image(pyxis, "dlrun", "-N1", program)
    outcome.assert_said("the logs in /tmp/logs will go with this container")
    kept = pyxis.run("mktemp -d -p $HOME", check=True).stdout.strip()
    advice = outcome.said[0].split("--container-mounts=")[1].replace("HOST_DIRECTORY", kept)
    in_image(pyxis, "dlrun", f"-N1 {MOUNTS},{advice}", program).assert_said()
    assert list(pyxis.outside(kept).glob("*/attempt_0/0/stdout.log"))


def test_steps_of_one_job_get_ports_of_their_own(pyxis):
    step = f"srun --container-image={HOME}/torch {MOUNTS} {REPORT}"
    outcome = sbatch(pyxis, f"{TORCH} {TWO_BY_TWO}", f"{step} a\n{step} b")
    assert outcome.only("a").value("MASTER_PORT") != outcome.only("b").value("MASTER_PORT")


def test_the_doctor_sees_pyxis(pyxis):
    assert "loads pyxis" in pyxis.run("dlrun --doctor --standalone").stdout
    on_node = pyxis.run(f"{BUILD}/dlrun --doctor --standalone", "n1", env={"PATH": "/usr/bin"})
    assert "pyxis needs enroot" in on_node.stdout
