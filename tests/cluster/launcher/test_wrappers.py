"""A signal reaches the training program once through whatever started it, and harms nothing else.

bash and uv are real. `conda` is a stand-in of conda run's shape, a Python program that runs the
command from a script in bash, unless DEV_CONDA names the directory of a real installation.
"""

import os
import signal
from pathlib import Path

import pytest

from conftest import BUILD
from processes import await_lines, dlrun_processes, end_what_is_left, finish
from sandbox import HOME, Config, Sandbox

pytestmark = pytest.mark.launcher

# It lingers after a signal, so that a second would be seen. Like PyTorch's, one loader is forked
# and another is a new Python, and both have a handler for SIGTERM.
TRAIN = r"""
import os, signal, subprocess, sys, time
loader = "import os, signal, time; signal.signal(15, lambda *_: os._exit(1))"
loader += "; print(); time.sleep(99)"
spawned = subprocess.Popen([sys.executable, "-uc", loader], stdout=subprocess.PIPE)
spawned.stdout.readline()
if (forked := os.fork()) == 0:
    os.close(1)
    signal.signal(15, lambda *_: os._exit(1))
    time.sleep(99)
reader, writer = os.pipe()
os.set_blocking(writer, False)
signal.set_wakeup_fd(writer)  # A byte for each signal, where Python would merge their handlers.
for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
    signal.signal(number, lambda *_: None)
print("up", flush=True)
heard = os.read(reader, 1)
time.sleep(0.3)
os.write(writer, b"\0")
heard += os.read(reader, 9)[:-1]
alive = spawned.poll() is None and os.waitpid(forked, os.WNOHANG)[0] == 0
print(*(signal.Signals(n).name for n in heard), "loaders", "live" if alive else "died", flush=True)
spawned.kill()
os.kill(forked, signal.SIGKILL)
sys.exit(7)
"""

CONDA = """#!/usr/bin/python3
import shlex, subprocess, sys
with open("conda-script", "w") as script:
    script.write(shlex.join(sys.argv[3:]) + "\\nexit $?\\n")
sys.exit(subprocess.run(["bash", script.name]).returncode)
"""

HELPER = (
    "python3 -c 'import signal; signal.signal(15, print); signal.signal(10, print); signal.pause()'"
)
AFTER = 'echo "status $?"'
WAIT = "while wait $pid; status=$?; [ $status -gt 128 ]; do :; done; echo status $status"
FORWARD = 'for s in USR1 TERM; do trap "kill -$s \\$pid" $s; done'
CONDA_RUN = "conda run --no-capture-output"
UV_RUN = "uv run --quiet --offline --no-project"

# A script's `&` makes dlrun ignore SIGINT and SIGQUIT, as it does a rank's background commands.
FOREGROUND = "exec {}"
BACKGROUND = "{} & wait $!"
either_way = pytest.mark.parametrize("line", [FOREGROUND, BACKGROUND], ids=["fg", "bg"])


@pytest.fixture(scope="module")
def _host(python_of):
    conda = os.environ.get("DEV_CONDA")
    shares = {"build": BUILD} | ({"conda": Path(conda)} if conda else {})
    path = [f"{HOME}/bin", "/usr/bin", str(Path(python_of("uv")).parent)]
    with Sandbox(Config(gpus=[0], slurm=False, shares=shares, path=path)) as sandbox:
        real = '#!/bin/sh\nexec /run/share/conda/bin/python -m conda "$@"\n'
        sandbox.write("bin/conda", real if conda else CONDA, mode=0o755)
        sandbox.write("train.py", TRAIN)
        sandbox.write("inner.sh", f"python3 train.py\n{AFTER}\n")
        sandbox.write("exec.sh", "exec python3 train.py\n")
        yield sandbox


@pytest.fixture
def host(_host):
    """A job that a failed test left would get the next test's signal."""
    yield _host
    end_what_is_left(_host)


def start(host, command, *flags, line=FOREGROUND):
    job = host.spawn(line.format(f"dlrun {' '.join(flags)} --no-python {command}"))
    await_lines(job, 1)
    return job


def start_script(host, script, *flags, line=FOREGROUND):
    return start(host, f"bash {host.write('run.sh', script)}", *flags, line=line)


def send(host, name):
    os.kill(dlrun_processes(host)[0], signal.Signals[name])


def assert_heard_once(host, job, name, rest="status 7\n"):
    send(host, name)
    status, stdout, stderr = finish(job)
    assert stdout == f"{name} loaders live\n{rest}", stderr
    if "USR" in name:
        assert status == (0 if rest else 7), stderr
    else:
        number = signal.Signals[name]
        assert (status, "grace" in stderr) == (128 + number, False), stderr


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGTERM", "SIGINT"])
@pytest.mark.parametrize(
    ("command", "rest"),
    [
        ("bash inner.sh", "status 7\n"),
        (f"{CONDA_RUN} python3 train.py", ""),
        (f"{UV_RUN} train.py", ""),
        (f"{UV_RUN} {CONDA_RUN} timeout 99 bash inner.sh", "status 7\n"),
        (f"{CONDA_RUN} bash exec.sh", ""),
    ],
    ids=["bash", "conda", "uv", "nested", "exec"],
)
def test_through_wrappers(host, command, rest, name):
    assert_heard_once(host, start(host, command), name, rest)


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGTERM"])
@pytest.mark.parametrize(
    "script",
    [
        f"set -o pipefail; python3 train.py | tee log; {AFTER}",
        f"exec > >(tee log); python3 train.py & wait $!; {AFTER}; exec >&-; sleep 0.2",
        f"echo | python3 train.py; {AFTER}",
        f"{HELPER} & sleep 99 & (cd .; python3 train.py; exit $?); {AFTER}; kill -9 $(jobs -p)",
        f"trap 'rm -f scratch' EXIT; python3 train.py; {AFTER}",
        f"{FORWARD}; python3 train.py & pid=$!; {WAIT}",
        f"trap : EXIT; {FORWARD}; {UV_RUN} train.py & pid=$!; {WAIT}",
        f"trap : USR1 TERM; python3 train.py; {AFTER}",
        f"trap : EXIT; python3 train.py & wait $!; {AFTER}",
        f"{HELPER} < train.py & {UV_RUN} train.py; {AFTER}; kill -9 $(jobs -p)",
    ],
    ids=[
        *("tee", "logged", "reader", "helpers", "exit-trap", "forwards", "forwards-uv"),
        *("late-trap", "exit-trap-waits", "helper-beside-uv"),
    ],
)
@either_way
def test_through_scripts(host, script, name, line):
    assert_heard_once(host, start_script(host, script, line=line), name)


@pytest.mark.parametrize("flags", ["", "--preload=json"])
@pytest.mark.parametrize("wrapper", ["", "bash pass.sh"])
def test_ranks_do_not_inherit_that_dlrun_is_in_the_background(host, wrapper, flags):
    host.write("pass.sh", 'exec "$@"\n')
    host.write("ask.py", "from signal import *\nprint(getsignal(SIGINT), repr(getsignal(SIGQUIT)))")
    command = f"dlrun {flags} --no-python {wrapper} python3 ask.py"
    result = host.run(BACKGROUND.format(command), check=True)
    assert result.stdout == "<built-in function default_int_handler> <Handlers.SIG_DFL: 0>\n"
    assert result.stderr == ""


def test_a_trap_that_does_the_work_itself_spares_the_program(host):
    program = "sh -c 'echo up; until [ -e flag ]; do sleep 0.05; done; exit 7'"
    job = start_script(host, f"trap 'touch flag' USR1; {program} & pid=$!; {WAIT}")
    send(host, "SIGUSR1")
    assert finish(job) == (0, "status 7\n", "")


def test_a_program_has_the_grace_when_its_script_has_left(host):
    job = start_script(host, "trap 'kill $!; exit' TERM; python3 train.py & wait")
    assert_heard_once(host, job, "SIGTERM", "")


def test_a_program_with_a_handler_is_no_wrapper_of_a_command_that_it_names(host):
    script = """import signal, subprocess, sys
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(7))
helper = subprocess.Popen(sys.argv[1:])
print("up", flush=True)
helper.wait()"""
    job = start(host, f"python3 {host.write('names.py', script)} sleep 99")
    send(host, "SIGUSR1")
    assert finish(job)[0] == 7


def test_a_program_that_is_not_python(host):
    program = "perl -e '$| = 1; $SIG{USR2} = sub { exit 7 }; print qq(up\\n); sleep 99'"
    job = start_script(host, f"{program}; {AFTER}")
    send(host, "SIGUSR2")
    assert finish(job) == (0, "status 7\n", "")


@either_way
@pytest.mark.parametrize(
    "commands",
    [
        "echo early; cat go; python3 train.py",
        f"{UV_RUN} sh -c 'echo early; cat go; exec python3 train.py'",
    ],
    ids=["python", "uv"],
)
def test_a_warning_waits_for_the_program_and_says_so(host, commands, line):
    host.run("rm -f go; mkfifo go", check=True)
    script = f"trap : EXIT; {commands}; {AFTER}"
    job = start_script(host, script, line=line)
    send(host, "SIGUSR1")
    assert "holding SIGUSR1 back" in job.stderr.readline()
    host.run(": > go", check=True)
    assert finish(job) == (0, "up\nSIGUSR1 loaders live\nstatus 7\n", "")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_stop_before_the_program_keeps_it_from_starting(host, name):
    job = start_script(host, "sh -c 'echo early; exec sleep 99'; python3 train.py")
    send(host, name)
    status, stdout, stderr = finish(job)
    assert (status, stdout, "grace" in stderr) == (128 + signal.Signals[name], "", False)


def test_ctrl_c_ends_a_loop_of_programs(host):
    program = "python3 -uc 'import time; print(1); time.sleep(99)'"
    job = start_script(host, f"for run in 1 2; do {program}; done")
    send(host, "SIGINT")
    status, stdout, stderr = finish(job)
    assert (status, stdout, stderr.count("KeyboardInterrupt")) == (130, "", 1), stderr


def test_a_program_with_no_wrapper_and_no_handler_dies(host):
    job = start(host, "python3 -uc 'import time; print(1); time.sleep(99)'")
    send(host, "SIGUSR1")
    status, _, stderr = finish(job)
    assert (status, "killed by SIGUSR1" in stderr) == (138, True), stderr
