"""dlrun on one node: programs, exit codes, signals, terminals, and what is left behind."""

import os
import signal
import time

import pytest

import task_report
from processes import (
    assert_nothing_left,
    await_lines,
    dlrun_processes,
    finish,
    state_of,
    user_processes,
    wait_until,
)
from task_report import REPORT
from terminal import Terminal

pytestmark = pytest.mark.launcher

TWO = ["dlrun", "--nproc-per-node=2"]
# A child in a session of its own, one that is an orphan already, and one in the foreground.
SPAWNER = "setsid sleep 1000 & (setsid sleep 1000 &); echo up; sleep 1000"
COUNTER = """
import os, signal, subprocess, sys, time
loader = subprocess.Popen(["sleep", "1000"])
heard = []
for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2"):
    signal.signal(getattr(signal, name), lambda n, _: heard.append(signal.Signals(n).name))
print("up")
while not heard:
    time.sleep(0.01)
time.sleep(0.5)
print(*heard, "loader", "lives" if loader.poll() is None else "died")
"""


def test_ranks_get_one_world_and_their_arguments_untouched(hosts):
    outcome = task_report.run(
        hosts, [*TWO, REPORT, "--nproc_per_node=9", "--", "-m", "${local_rank}"]
    )
    assert sorted(task["RANK"] for task in outcome.tasks) == ["0", "1"], outcome.stderr
    assert outcome.value("REPORTED_ARGS") == "--nproc_per_node=9 -- -m ${local_rank}"
    assert (outcome.value("WORLD_SIZE"), outcome.value("MASTER_ADDR")) == ("2", "127.0.0.1")
    assert 20000 <= int(outcome.value("MASTER_PORT")) <= 29399


@pytest.mark.parametrize(
    "words", [["a.py"], ["noending"], ["python3", "a.py"], ["-m", "a"], ["./b"], ["b"], ["./elf"]]
)
def test_scripts_and_programs_are_told_apart(hosts, words):
    hosts.write("a.py", "print('ran')")
    hosts.write("noending", "print('ran')")
    hosts.write("b", "#!/bin/sh\necho ran", mode=0o755)
    hosts.run("cp /bin/echo elf", check=True)
    assert hosts.run(["dlrun", *words, "ran"], check=True).stdout == "ran\n"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["nope.py"], 127, "cannot read the script 'nope.py' on head"),
        (["--no-python", "nope"], 127, "cannot run 'nope': No such file"),
        (["--no-python", "/etc/hosts"], 126, "Permission denied"),
        ([], 2, "no program to run"),
        (["--nnodes=2", "true"], 2, "nothing says where the others are"),
        (["--nproc-per-node=gpu", "true"], 2, "head has no GPU"),
        (["--dl-bind=none", "true"], 2, "did you mean --bind?"),
        (["--log-dir=/proc/x", "true"], 125, "cannot make the log"),
    ],
)
def test_what_cannot_run_is_explained_once(hosts, words, status, message):
    result = hosts.run([*TWO, *words])
    assert (result.returncode, result.stderr.count("\n")) == (status, 1), result.stderr
    assert message in result.stderr


@pytest.mark.parametrize(
    ("ending", "status", "how"),
    [("exit 42", 42, "exited with code 42"), ("kill -SEGV $$", 139, "was killed by SIGSEGV")],
)
def test_the_first_failure_gives_the_exit_code(hosts, ending, status, how):
    result = hosts.run([*TWO, "sh", "-c", f"[ $RANK = 0 ] || {ending}; {SPAWNER}"])
    assert result.returncode == status
    assert f"dlrun: rank 1 on head {how}" in result.stderr
    assert not user_processes(hosts)


def test_children_of_ranks_that_succeed_are_ended_too(hosts):
    hosts.run([*TWO, "sh", "-c", "setsid sleep 1000 &"], check=True)
    assert not user_processes(hosts)


@pytest.mark.parametrize("victim", ["front", "agent", "front's group"])
def test_nothing_survives_a_sigkill_to_one_of_ours(hosts, victim):
    job = hosts.spawn([*TWO, "sh", "-c", SPAWNER])
    await_lines(job, 2)
    front, agent = dlrun_processes(hosts)
    os.kill({"front": front, "agent": agent, "front's group": -job.pid}[victim], signal.SIGKILL)
    assert_nothing_left(hosts)
    status, _, stderr = finish(job)
    if victim == "agent":
        assert (status, "dlrun: lost head" in stderr) == (125, True), stderr


def test_ranks_and_their_children_die_with_both_of_ours(hosts):
    job = hosts.spawn([*TWO, "sh", "-c", "sleep 1000 & (sleep 1000 &); echo up; sleep 1000"])
    await_lines(job, 2)
    ours = dlrun_processes(hosts)
    for number in (signal.SIGSTOP, signal.SIGKILL):  # So that neither can clean up for the other.
        for pid in ours:
            os.kill(pid, number)
    assert_nothing_left(hosts)
    finish(job)


def test_a_child_from_before_the_exec_is_left_alone(hosts):
    hosts.run("exec dlrun --label echo hi > >(sleep 0.3; cat > late)", check=True)
    wait_until(lambda: not user_processes(hosts), "the reader")
    assert hosts.read("late") == "[0] hi\n"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2"])
def test_a_signal_reaches_each_rank_once_and_no_loader(hosts, name):
    job = hosts.spawn([*TWO, hosts.write("counter.py", COUNTER)])
    await_lines(job, 2)
    number = getattr(signal, name)
    for pid in dlrun_processes(hosts):  # As `pkill dlrun` would.
        os.kill(pid, number)
    status, stdout, _ = finish(job)
    assert stdout == f"{name} loader lives\n" * 2
    assert status == (0 if "USR" in name else 128 + number)


def test_ranks_that_ignore_sigterm_are_killed_after_the_grace(hosts):
    job = hosts.spawn([*TWO, "--grace=100ms", "sh", "-c", f"trap '' TERM; {SPAWNER}"])
    await_lines(job, 2)
    os.kill(dlrun_processes(hosts)[0], signal.SIGTERM)
    status, _, stderr = finish(job)
    assert (status, "did not exit within the grace of 0.1 s" in stderr) == (143, True), stderr


def test_a_program_in_a_shell_script_has_the_grace_too(hosts):
    counter = hosts.write("counter.py", COUNTER)
    job = hosts.spawn([*TWO, "sh", "-c", f"python3 -u {counter}; echo the shell went on"])
    await_lines(job, 2)
    os.kill(dlrun_processes(hosts)[0], signal.SIGTERM)
    status, stdout, _ = finish(job)
    assert status == 143
    assert sorted(stdout.splitlines()) == ["SIGTERM loader lives"] * 2 + ["the shell went on"] * 2


def test_a_program_that_outlives_its_shell_is_killed_after_the_grace(hosts):
    script = "(trap '' TERM; echo up; sleep 1000); true"
    job = hosts.spawn([*TWO, "--grace=100ms", "sh", "-c", script])
    await_lines(job, 2)
    os.kill(dlrun_processes(hosts)[0], signal.SIGTERM)
    status, _, stderr = finish(job)
    assert (status, "did not exit within the grace" in stderr) == (143, True), stderr


def test_a_second_interrupt_cuts_the_grace_short(hosts):
    job = hosts.spawn([*TWO, "--grace=1h", "sh", "-c", f"trap '' INT; {SPAWNER}"])
    await_lines(job, 2)
    front = dlrun_processes(hosts)[0]
    os.kill(front, signal.SIGINT)
    time.sleep(0.5)
    os.kill(front, signal.SIGINT)
    assert finish(job)[0] == 130


def test_nohup_holds_for_dlrun_and_its_ranks(hosts):
    job = hosts.spawn(["nohup", *TWO, "sh", "-c", "echo up; sleep 0.5; kill -HUP $$; echo on"])
    await_lines(job, 2)
    os.killpg(job.pid, signal.SIGHUP)
    assert finish(job)[:2] == (0, "on\non\n")


def test_suspending_dlrun_suspends_its_ranks(hosts):
    job = hosts.spawn([*TWO, "sh", "-c", "echo up; exec sleep 1000"])
    await_lines(job, 2)
    front = dlrun_processes(hosts)[0]
    ranks = [pid for pid in user_processes(hosts) if pid not in dlrun_processes(hosts)]
    for number, state in ((signal.SIGTSTP, "T"), (signal.SIGCONT, "S")):
        os.kill(front, number)
        wait_until(lambda state=state: {state_of(pid) for pid in [front, *ranks]} == {state}, state)
    os.kill(front, signal.SIGTERM)
    assert finish(job)[0] == 143


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_debugger_works_in_one_rank(hosts, ranks):
    script = "import os, sys\nif os.environ['RANK'] == '0':\n  breakpoint()\n  print('on')"
    terminal = Terminal(hosts, f"exec dlrun --nproc-per-node={ranks} {hosts.write('d.py', script)}")
    terminal.expect("(Pdb) ")
    terminal.type("p 6 * 7, sys.stdout.isatty()\n")
    terminal.expect("(42, True)")
    if ranks == 1:  # Ctrl-C is then the debugger's.
        terminal.expect("(Pdb) ")
        # Python misses a signal that comes between its prompt and its wait for a key.
        wait_until(lambda: {state_of(pid) for pid in user_processes(hosts)} == {"S"}, "the wait")
        terminal.type("\x03")
        terminal.expect("--KeyboardInterrupt--")
    terminal.expect("(Pdb) ")
    terminal.type("c\n")
    terminal.expect("on\r\n")
    assert terminal.process.wait(30) == 0


def test_ctrl_c_reaches_each_of_several_ranks_once(hosts):
    terminal = Terminal(hosts, [*TWO, hosts.write("counter.py", COUNTER)])
    terminal.expect("up")
    terminal.expect("up")
    terminal.type("\x03")
    for _ in range(2):
        terminal.expect("SIGINT loader lives")
    terminal.expect("dlrun: stopped by SIGINT")
    assert terminal.process.wait(30) == 130


def test_ctrl_c_does_not_restart_a_lone_rank(hosts):
    terminal = Terminal(hosts, ["dlrun", "--max-restarts=3", "sh", "-c", "echo up; sleep 1000"])
    terminal.expect("up")
    terminal.type("\x03")
    terminal.expect("dlrun: stopped by SIGINT")
    assert terminal.process.wait(30) == 130


def test_a_script_with_windows_line_ends_is_explained(hosts):
    result = hosts.run(["dlrun", hosts.write("crlf.sh", "#!/bin/sh\r\n", mode=0o755)])
    assert (result.returncode, "its interpreter is missing" in result.stderr) == (127, True)
