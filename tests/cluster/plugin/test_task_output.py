"""A rank's output arrives, in the file that srun's options name, whether supervised or not."""

import pytest

from task_report import TORCH

FOUR = f"srun {TORCH} -N2 --gpus-per-node=2"
WRITER = "sh -c 'for i in 1 2 3; do echo out$RANK; echo err$RANK >&2; done; printf end'"


def files_after(cluster, line):
    """With the console, in a directory that has one file from before."""
    directory = cluster.run("mktemp -d ~/test-XXXXXX", check=True).stdout.strip()
    result = cluster.run(f"echo before > o1; {line}", cwd=directory, check=True)
    files = {path.name: path.read_text() for path in cluster.outside(directory).iterdir()}
    return files | {"console": sorted(result.stdout.split())}


@pytest.mark.parametrize(
    "flags",
    [
        "-o o%t",
        "-o o%t -e e%4t-%n --open-mode=append --export=NONE",
        "-o o%t -e e%t --label",
        "-o 3 -e e%t",
    ],
)
def test_output_for_each_task_is_as_in_a_plain_run(cluster, flags):
    program = f"/bin/{WRITER}"
    plain = files_after(cluster, f"{FOUR} {flags} {program}")
    assert "out3" in str(plain)
    assert files_after(cluster, f"{FOUR} --dl-supervise {flags} {program}") == plain


def test_a_tasks_file_has_all_attempts_beside_the_logs(cluster):
    script = "echo $RANK.$TORCHELASTIC_RESTART_COUNT; [ $TORCHELASTIC_RESTART_COUNT = 1 ] && exit; "
    script += "touch up$RANK; until [ -e up0 -a -e up1 -a -e up2 -a -e up3 ]; do sleep 0.05; done; "
    script += "exit 1"
    flags = "--dl-max-restarts=1 --dl-log-dir=../task-logs -o o%t"
    files = files_after(cluster, f"{FOUR} {flags} sh -c '{script}'")
    assert [files[f"o{rank}"] for rank in range(4)] == [f"{n}.0\n{n}.1\n" for n in range(4)]
    assert cluster.run("cat task-logs/*/attempt_1/3/stdout.log").stdout == "3.1\n"


def test_a_tasks_file_that_cannot_be_written_is_reported(cluster):
    cluster.run("ln -sf /dev/full full3", check=True)
    result = cluster.run(f"{FOUR} --dl-supervise -o full%t echo hi")
    assert result.returncode == 125
    assert "up to 3 bytes of output could not be written: No space left" in result.stderr


CRASH = """import os, pathlib, time
rank = os.environ["RANK"]
if rank == "0":
    print("in the buffer")
    pathlib.Path("printed").touch()
while rank != "3" or not os.path.exists("printed"):
    time.sleep(0.02)
os.remove("printed")
raise SystemExit(3)
"""


@pytest.mark.parametrize("start", [FOUR, f"{FOUR} --dl-supervise", "dlrun --nproc-per-node=4"])
def test_pythons_prints_survive_another_ranks_crash(cluster, start):
    result = cluster.run(f"{start} python3 {cluster.write('crash.py', CRASH)}")
    assert (result.returncode != 0, result.stdout) == (True, "in the buffer\n"), result.stderr


@pytest.mark.parametrize("start", [FOUR, "dlrun --nproc-per-node=4 --hang-timeout=1h"])
def test_the_users_own_buffering_is_kept(cluster, start):
    line = f"""PYTHONUNBUFFERED= {start} sh -c 'echo "[$PYTHONUNBUFFERED]"'"""
    assert cluster.run(line, check=True).stdout == "[]\n" * 4


def test_the_input_is_left_blocking(cluster):
    check = "python3 -c 'import os; print(os.get_blocking(0))'"
    line = f"""srun -N1 -n1 sh -c "dlrun --nproc-per-node=2 true; {check}" """
    assert cluster.run(line, check=True).stdout == "True\n"
