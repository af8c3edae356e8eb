"""Ranks inside a real, unprivileged Apptainer, on an image made of this machine's files."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from conftest import BUILD as OUTSIDE
from sandbox import BUILD, HOME
from sbatch_examples import in_both_forms, write_example
from task_report import REPORT, TORCH, run

APPTAINER = shutil.which("apptainer")
pytestmark = pytest.mark.skipif(
    not APPTAINER, reason="only Debian's sid has Apptainer: run ./dev test --slurm=26.05"
)

IMAGE = f"{HOME}/image"
FOUR_RANKS = f"{TORCH} -N2 --gpus-per-node=2"
both_modes = pytest.mark.parametrize("mode", ["", "--dl-grace=5"], ids=["plain", "supervised"])


def with_libraries(*programs):
    listed = subprocess.check_output(["ldd", *programs], text=True)
    return {*programs, *re.findall(r"(/\S+) \(0x", listed)}


@pytest.fixture(scope="module")
def env(cluster):
    """Builds IMAGE, which has no Slurm and a master of its own. Gives the user's variables."""
    files = with_libraries("/bin/sh", "/usr/bin/env", "/bin/sleep", str(OUTSIDE / "dlrun"))
    root = cluster.outside(f"{HOME}/image-files")
    for file in files - {str(OUTSIDE / "dlrun")}:
        copy = root / file.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    cluster.write(
        "image.def",
        "Bootstrap: localimage\nFrom: image-files\n"
        "%environment\nexport MASTER_ADDR=localhost INSIDE=yes\n",
    )
    variables = {"PATH": f"{Path(APPTAINER).parent}:{BUILD}:/usr/bin:/usr/sbin"}
    # A directory, since mounting a SIF file takes /dev/fuse or a setuid Apptainer.
    line = (
        f"apptainer build --sandbox {IMAGE} image.def && chmod -R a+rX {IMAGE} && rm -rf .apptainer"
    )
    cluster.run(line, env=variables, root=True, check=True, timeout=180)
    return variables


def assert_inside(outcome):
    outcome.assert_rank_per_gpu([2, 2])
    assert outcome.value("INSIDE") == "yes"
    assert outcome.value("MASTER_ADDR") == outcome.hosts()[0]


@both_modes
@pytest.mark.parametrize("flags", ["", "--cleanenv"])
def test_ranks_keep_their_variables_whatever_the_image_says(cluster, env, mode, flags):
    line = f"srun {FOUR_RANKS} {mode} apptainer exec {flags} {IMAGE} {REPORT}"
    assert_inside(run(cluster, line, env=env, timeout=180))


def test_the_heartbeat_file_is_reached_through_a_clean_environment(cluster, env):
    rank = f'echo > "$DL_HEARTBEAT_FILE" && exec {REPORT}'
    container = f"apptainer exec --cleanenv {IMAGE} sh -c '{rank}'"
    line = f"srun {FOUR_RANKS} --dl-hang-timeout=3m {container}"
    assert_inside(run(cluster, line, env=env, timeout=180))


def test_a_users_copy_wins_for_tuning_and_text_is_not_run(cluster, env):
    own = {"APPTAINERENV_OMP_NUM_THREADS": "7", "APPTAINERENV_RANK": "9"}
    name = "$(env > ran)`env > ran`"
    line = f"srun {FOUR_RANKS} --job-name='{name}' apptainer exec {IMAGE} {REPORT}"
    outcome = run(cluster, line, env=env | own, timeout=180)
    assert_inside(outcome)
    assert (outcome.value("OMP_NUM_THREADS"), outcome.value("SLURM_JOB_NAME")) == ("7", name)
    assert not cluster.outside("ran").exists()


def test_a_restart_ends_the_other_containers_and_starts_new_ones(cluster, env):
    rank = f"""[ $TORCHELASTIC_RESTART_COUNT = 1 ] && exec {REPORT}
        [ $RANK = 3 ] && exit 9; sleep 1000"""
    line = f"srun {FOUR_RANKS} --dl-max-restarts=1 apptainer exec {IMAGE} sh -c '{rank}'"
    outcome = run(cluster, line, env=env, timeout=180)
    assert_inside(outcome)
    assert re.search(r"rank 3 on n\d.* exited with code 9", outcome.stderr)
    assert cluster.run("pgrep --full '^sleep 1000'").stdout == ""


@pytest.mark.parametrize("flags", ["", "--pid"])
@pytest.mark.parametrize("name", ["USR1", "TERM"])
def test_a_signal_reaches_the_program_in_a_script_in_a_container(cluster, env, flags, name):
    program = f"trap 'echo heard; exit 7' {name}; echo up; while :; do sleep 1000 & wait; done"
    cluster.write("program.sh", program)
    cluster.write("run.sh", "sh program.sh\necho status $?\n")
    line = f"echo $$; exec dlrun --nproc-per-node=1 apptainer exec {flags} {IMAGE} sh run.sh"
    with cluster.spawn(line, "n1", env=env) as job:
        pid = job.stdout.readline().strip()
        assert job.stdout.readline() == "up\n", job.stderr.read()
        cluster.run(f"kill -{name} {pid}", "n1", check=True)
        assert job.stdout.read() == "heard\nstatus 7\n", job.stderr.read()


def test_dlrun_itself_runs_in_a_container_with_no_slurm(cluster, env):
    inside = f"apptainer exec --bind {BUILD} {IMAGE} env -u MASTER_ADDR {BUILD}/dlrun {REPORT}"
    assert_inside(run(cluster, f"srun -N2 --gpus-per-node=2 {inside}", env=env, timeout=180))


@in_both_forms
def test_the_sbatch_example(cluster, env, form):
    script = write_example(cluster, "container.sbatch", form)
    line = f"sbatch --wait --gpus-per-node=2 -o job.log {script} {IMAGE} {REPORT}"
    assert_inside(run(cluster, f"{line} || ! cat job.log >&2", env=env, timeout=180))


def test_without_us_the_image_wins(cluster, env):
    line = f"MASTER_ADDR=n1 srun apptainer exec {IMAGE} {REPORT}"
    assert run(cluster, line, env=env, timeout=180).value("MASTER_ADDR") == "localhost"


@both_modes
def test_a_launcher_inside_the_container_is_refused(cluster, env, mode):
    line = f"srun {FOUR_RANKS} {mode} apptainer exec --cleanenv {IMAGE} torchrun train.py"
    outcome = run(cluster, line, env=env)
    assert (outcome.status, "torchrun starts ranks itself" in outcome.stderr) == (2, True)


def test_python_in_a_container_is_forked_from_one_import_on_each_node(cluster, env):
    cluster.write("heavy.py", "import os; importer = os.getpid()")
    cluster.write("forked.py", "import heavy, os; print(heavy.importer, os.environ['INSIDE'])")
    python = f"apptainer exec --bind /usr,/lib,/lib64 {IMAGE} /usr/bin/python3"
    line = f"srun {FOUR_RANKS} --dl-preload=auto {python} forked.py"
    result = cluster.run(line, env=env, timeout=180, check=True)
    assert "is off" not in result.stderr
    assert len(set(result.stdout.splitlines())) == 2
    assert result.stdout.count(" yes\n") == 4
