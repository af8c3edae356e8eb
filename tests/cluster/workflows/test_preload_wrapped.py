"""Preloading behind a wrapper: the wrapper runs as ever, and its Python is forked."""

import json
import signal
from pathlib import Path

import pytest

from processes import await_lines, finish

pytestmark = pytest.mark.launcher

HEAVY = "import os\nprint(os.getpid(), file=open('/tmp/imports', 'a'))\n"

PORTRAIT = """
import heavy, json, os, resource, signal, sys
varying = ("MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE", "DL_DEFAULTS")
varying += ("DL_PROBE", "PYTHONPATH")
print(json.dumps({
    "environment": sorted(each for each in os.environ.items() if each[0] not in varying),
    "argv": sys.argv, "python": sys.executable, "directory": os.getcwd(), "umask": os.umask(0),
    "cpus": sorted(os.sched_getaffinity(0)), "nice": os.nice(0), "marked": os.path.exists("/mnt/x"),
    "limit": resource.getrlimit(resource.RLIMIT_NOFILE), "hup": str(signal.getsignal(1)),
}))
"""

SCRIPT = """#!/bin/bash
cd job
export PORT=$(python3 -c 'print(6 * 7)') OWN=own$RANK
ulimit -n 1000
umask 027
trap '' HUP
nice -n $((RANK + 1)) python3 train.py --local-rank=$LOCAL_RANK "$@" | sed 's/^/ /'
echo "[$RANK]"
"""

# Like a container, it has files of its own, which go when it ends.
CONTAINER = (
    """unshare --map-root-user --mount sh -c 'mount -t tmpfs x /mnt; touch /mnt/x; "$@"' -"""
)


@pytest.fixture
def node(hosts):
    hosts.run("rm -rf /tmp/imports job saved*; mkdir job", check=True)
    hosts.write("job/heavy.py", HEAVY)
    return hosts


def imports(node):
    return len(node.run("cat /tmp/imports; rm /tmp/imports").stdout.split())


@pytest.mark.parametrize(
    "program",
    [
        "./run.sh 'a b'",
        "UV run --offline --no-project --python /usr/bin/python3 job/train.py",
        "env A=1 taskset -c 0 timeout 1h python3 job/train.py",
        f"{CONTAINER} python3 job/train.py",
    ],
    ids=["script", "uv", "prefixes", "container"],
)
def test_a_forked_python_is_like_the_wrappers_own(node, python_of, program):
    node.write("job/train.py", PORTRAIT)
    node.write("run.sh", SCRIPT, mode=0o755)
    program = program.replace("UV", str(Path(python_of("uv")).with_name("uv")))
    seen = []
    for flag, importers in (("", 3), ("--preload=heavy", 1), ("--preload=auto", 1)):
        result = node.run(f"dlrun --nproc-per-node=3 {flag} {program}", check=True)
        assert "preload" not in result.stderr
        assert imports(node) == importers
        seen.append([json.loads(line) for line in sorted(result.stdout.splitlines())])
    assert seen[0] == seen[1] == seen[2]


@pytest.mark.parametrize(("ending", "code"), [("1 / 0", 1), ("exit(7)", 7), ("os.abort()", 134)])
def test_the_wrapper_sees_how_python_has_ended(node, ending, code):
    node.write("job/train.py", f"import heavy, os\n{ending}\n")
    line = "ulimit -c 0; dlrun --preload=heavy bash -c 'python3 job/train.py; echo $?; exit 3'"
    result = node.run(line)
    assert (result.returncode, result.stdout) == (3, f"{code}\n")
    assert "is off" not in result.stderr


def test_each_script_is_imported_for_once_also_over_a_restart(node):
    node.write("job/prepare.py", "import heavy")
    node.write(
        "job/train.py", "import heavy, os; exit(os.environ['TORCHELASTIC_RESTART_COUNT'] == '0')"
    )
    line = "sh -c 'python3 job/prepare.py && python3 job/train.py'"
    result = node.run(
        f"dlrun --nproc-per-node=2 --max-restarts=1 --preload=auto {line}", check=True
    )
    assert "is off" not in result.stderr
    assert imports(node) == 2


SAVES = """
import heavy, os, signal, time
def save(number, _):
    time.sleep(0.3)
    print(signal.Signals(number).name, file=open("saved" + os.environ["RANK"], "a"))
    if number == signal.SIGTERM:
        exit(0)
signal.signal(signal.SIGUSR1, save)
signal.signal(signal.SIGTERM, save)
print("up")
while True:
    time.sleep(1)
"""


@pytest.mark.parametrize(
    "wrapper",
    [
        "python3 job/train.py; true",
        "exec python3 job/train.py",
        'python3 job/train.py & trap "kill $!; wait" TERM; wait',
    ],
)
def test_a_signal_reaches_the_forked_python_once(node, wrapper):
    node.write("job/train.py", SAVES)
    job = node.spawn(["dlrun", "--nproc-per-node=2", "--preload=heavy", "bash", "-c", wrapper])
    await_lines(job, 2)
    node.run("kill -TERM $(pgrep --oldest --exact dlrun)", check=True)
    code, _, stderr = finish(job)
    assert code == 128 + signal.SIGTERM
    assert "grace" not in stderr
    assert (node.read("saved0"), node.read("saved1"), imports(node)) == ("SIGTERM\n",) * 2 + (1,)


def test_a_wrapper_that_kills_its_python_kills_the_forked_one(node):
    node.write("job/train.py", "import heavy, os, time; print(os.getpid()); time.sleep(600)")
    wrapper = """mkfifo job/out; python3 job/train.py > job/out & read pid < job/out
        kill -KILL $!; while [ -e /proc/$pid ]; do sleep 0.01; done; [ $pid != $! ]"""
    node.run(["dlrun", "--preload=heavy", "bash", "-c", wrapper], check=True)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("PYTHONPATH=job python3 job/train.py", "no Python script that kept our PYTHONPATH"),
        ("python3 job/train.py 5>extra", "has given Python the descriptor 5"),
        ("strace -o /dev/null python3 job/train.py", "Python runs under strace"),
        ("unshare -r --pid --fork python3 job/train.py", "has process ids of its own"),
        ("unshare -r --mount python3 job/train.py", "the command does not end with `python"),
    ],
)
def test_what_cannot_be_forked_starts_the_ordinary_way(node, line, reason):
    node.write("job/train.py", "import heavy, os; print(os.environ['RANK'])")
    words = ["dlrun", "--nproc-per-node=2", "--preload=heavy", "bash", "-c", f"{line}; exit $?"]
    result = node.run(words, check=True)
    assert sorted(result.stdout.split()) == ["0", "1"]
    [notice] = [line for line in result.stderr.splitlines() if "--preload is off" in line]
    assert reason in notice


def test_a_rank_never_gets_what_was_read_for_another(node):
    node.write("job/own.py", "import os; value = os.environ['OWN']")
    node.write("job/train.py", "import own, os; print(own.value == os.environ['RANK'])")
    line = "dlrun --nproc-per-node=3 --preload=own sh -c 'OWN=$RANK python3 job/train.py'"
    result = node.run(line, check=True)
    assert result.stdout.split() == ["True"] * 3
    assert "to which a wrapper gives different values" in result.stderr


@pytest.mark.parametrize(
    "text",
    ["value = sys.argv[1]", "value = sys.argv[1:][0]", "*_, value = sys.argv", "kept = sys.argv"],
)
def test_nor_another_ranks_arguments(node, text):
    node.write("job/own.py", f"import sys; {text}")
    node.write("job/train.py", "import own; print(getattr(own, 'value', None) or own.kept[1])")
    line = "dlrun --nproc-per-node=3 --preload=auto sh -c 'python3 job/train.py $RANK'"
    assert sorted(node.run(line, check=True).stdout.split()) == ["0", "1", "2"]


def test_a_signal_to_the_id_that_the_wrapper_has_noted_arrives(node):
    node.write("job/train.py", SAVES)
    wrapper = "python3 job/train.py & echo $! > job/pid; wait $!"
    job = node.spawn(["dlrun", "--preload=heavy", "bash", "-c", wrapper])
    await_lines(job, 1)
    node.run("kill -TERM $(cat job/pid); sleep 0.2", check=True)
    assert (finish(job)[0], node.read("saved0")) == (0, "SIGTERM\n")
