"""One rank on the console, everyone in the logs, and no failure out of sight."""

import re

import pytest

from processes import finish

FRONT_ENDS = {
    "srun": "srun -N2 --gpus-per-node=2 --dl-framework=torch --dl-",
    "dlrun": "salloc -Q -N2 --gpus-per-node=2 dlrun --",
}
both = pytest.mark.parametrize("launch", FRONT_ENDS.values(), ids=FRONT_ENDS)
TALK = "sh -c 'echo out $RANK; echo err $RANK >&2'"


@pytest.fixture(autouse=True)
def _no_logs(cluster):
    cluster.run("rm -rf dlrun-logs logs seen", check=True)


@both
@pytest.mark.parametrize(("ranks", "shown"), [("0", "0"), ("'1, 2-3'", "123")])
def test_the_chosen_ranks_are_shown_and_all_are_logged(cluster, launch, ranks, shown):
    result = cluster.run(f"{launch}show-ranks={ranks} {TALK}", check=True)
    assert sorted(result.stdout.splitlines()) == [f"out {rank}" for rank in shown]
    assert sorted(re.findall(r"^err (.)", result.stderr, re.M)) == list(shown)
    [logs] = re.findall(r"^dlrun: logs go to (/home/.*/dlrun-logs/.*)", result.stderr, re.M)
    for rank in range(4):
        assert cluster.read(f"{logs}/attempt_0/{rank}/stdout.log") == f"out {rank}\n"
        assert cluster.read(f"{logs}/attempt_0/{rank}/stderr.log") == f"err {rank}\n"


def test_a_log_directory_of_the_users_takes_the_place_of_ours(cluster):
    cluster.run(f"dlrun --nproc-per-node=2 --show-ranks=0 --log-dir=logs {TALK}", check=True)
    assert cluster.run("cat logs/*/*/1/stdout.log; ls dlrun-logs").stdout == "out 1\n"
    assert not cluster.outside("dlrun-logs").exists()


@both
def test_a_hidden_ranks_whole_traceback_is_shown(cluster, launch):
    functions = "".join(f"def f{n}():\n    f{n + 1}()\n" for n in range(20))
    cluster.write(
        "deep.py",
        f"import os, sys, time\n{functions}def f20():\n    raise ValueError('bad batch')\n"
        "print('chatter', file=sys.stderr)\n"
        "f0() if os.environ['RANK'] == '3' else time.sleep(60)\n",
    )
    result = cluster.run(f"{launch}show-ranks=0 python3 deep.py")
    assert result.returncode == 1
    assert len(re.findall(r"^\[3\] .*, in f\d+$", result.stderr, re.M)) == 21
    assert "[3] ValueError: bad batch\n" in result.stderr
    assert not re.search(r"^\[[12]\]", result.stderr, re.M)


BAR = """
import os, time, tqdm
for step in tqdm.trange(2, desc="rank" + os.environ["RANK"], mininterval=0):
    while step and not os.path.exists("seen"):
        time.sleep(0.01)
"""


@both
def test_a_progress_bar_is_seen_while_it_moves(cluster, tools, launch):
    job = cluster.spawn(f"{launch}show-ranks=0 {tools}/python {cluster.write('bar.py', BAR)}")
    screen = ""
    while "1/2" not in screen:
        screen += (character := job.stderr.read(1))
        assert character, screen
    cluster.write("seen", "")
    code, _, rest = finish(job)
    assert code == 0
    assert set(re.findall(r"rank(\d):", screen + rest)) == {"0"}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--show-ranks=2", "--show-ranks names rank 2, but the job's last rank is 1"),
        ("--show-ranks=zero", "'zero' is not valid for --show-ranks; expected global ranks"),
        ("--show-ranks=1-0", "'1-0' is not valid for --show-ranks"),
        ("--wrap=7:gdb", "--wrap names rank 7, but the job's last rank is 1"),
        ("--wrap='py-spy record --'", "is not valid for --wrap; expected global ranks or all, a"),
        ("--wrap='0:echo hi; time'", "a colon and one command"),
        ('--wrap="0:gdb -ex \'run"', "a colon and one command"),
        ("--wrap=0:", "'0:' is not valid for --wrap"),
    ],
)
def test_bad_input(cluster, flag, message):
    result = cluster.run(f"dlrun --nproc-per-node=2 {flag} {TALK}")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count(message) == 1


def test_a_released_abbreviation_keeps_its_meaning(cluster):
    result = cluster.run("dlrun --sh=soon true")
    assert "'soon' is not valid for --shutdown-timeout" in result.stderr
