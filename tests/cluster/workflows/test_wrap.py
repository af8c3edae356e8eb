"""Chosen ranks under the real py-spy and gdb."""

import re

import pytest

from processes import await_lines, finish
from terminal import Terminal

SRUN = "srun -N2 --nodelist=n1,n2 --ntasks-per-node=2 --dl-framework=torch"

BUSY = """
import os, signal, sys, time
def busy_step(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass
rank, fate = os.environ["RANK"], sys.argv[1]
print("up", rank)
if rank == "3":
    busy_step(1)
    open("profiled", "w").close()
    if fate == "raises":
        raise ValueError("bad batch")
    if fate == "crashes":
        os.kill(os.getpid(), signal.SIGSEGV)
while not os.path.exists("profiled"):
    time.sleep(0.01)
if fate == "peer-fails":
    sys.exit(5) if rank == "0" else time.sleep(600)
"""


@pytest.fixture
def busy(cluster):
    cluster.run("rm -f profiled *.profile report", check=True)
    return f"python3 {cluster.write('busy.py', BUSY)}"


@pytest.mark.parametrize(("fate", "code"), [("peer-fails", 5), ("raises", 1)])
def test_py_spy_writes_its_profile_however_the_job_ends(cluster, tools, busy, fate, code):
    spy = f"{tools}/py-spy record --format=raw -o {{host}}-{{rank}}.profile --"
    result = cluster.run(f"{SRUN} --dl-wrap='3:{spy}' {busy} {fate}")
    assert result.returncode == code, result.stderr
    assert cluster.run("ls *.profile").stdout == "n2-3.profile\n"
    assert "busy_step (" in cluster.read("n2-3.profile")
    assert f"dlrun: rank {0 if fate == 'peer-fails' else 3} on " in result.stderr


def test_gdb_shows_where_a_rank_has_crashed(cluster, busy):
    gdb = 'gdb -q -batch -return-child-result -ex run -ex "thread apply all bt" --args'
    cluster.run(f"{SRUN} --dl-wrap='3:{gdb}' {busy} succeeds", check=True)
    result = cluster.run(f"{SRUN} --dl-show-ranks=0 --dl-wrap='3:{gdb}' {busy} crashes")
    assert result.returncode != 0
    assert "received signal SIGSEGV" in result.stdout
    assert re.search(r"^#0 .*kill", result.stdout, re.M)
    assert "dlrun: rank 3 on n2 " in result.stderr


SLOW_TOOL = """#!/bin/sh
"$@"
sleep 7
echo whole > report
"""


@pytest.mark.parametrize("ending", ["peer-fails", "interrupt"])
def test_a_tool_outlasts_the_grace_to_write_its_report(cluster, ending):
    cluster.run("rm -f report", check=True)
    tool = cluster.write("slow-tool", SLOW_TOOL, mode=0o755)
    program = "import os, time; time.sleep(0.5); print('up'); time.sleep(600)"
    job = cluster.spawn(
        f'exec dlrun --nproc-per-node=2 --grace=0.5 --wrap=1:{tool} python3 -c "{program}"'
    )
    await_lines(job, 2)
    victim = "$(pgrep --oldest --exact dlrun)"
    if ending == "peer-fails":
        victim = f"$(pgrep --exact python3 --parent $(pgrep --parent {victim}))"
    cluster.run(f"kill -TERM {victim}", check=True)
    code, _, stderr = finish(job)
    assert code == 143
    assert "the wrap command has 600 s more to write its report" in stderr
    assert cluster.read("report") == "whole\n"


def test_a_tool_that_writes_its_report_is_no_hang(cluster):
    tool = cluster.write("slow-tool", SLOW_TOOL, mode=0o755)
    line = f"dlrun --nproc-per-node=2 --hang-timeout=4 --wrap=1:{tool} sleep 1"
    assert cluster.run(line, check=True).stderr.count("hang") == 0


def test_a_shell_reads_the_command_and_only_wrapped_ranks_are_not_forked(cluster):
    cluster.write("noisy.py", "import os; pid = os.getpid()")
    program = "import noisy, os; print(os.getenv('NOTE'), noisy.pid == os.getpid())"
    wrap = """'1:NOTE="rank {rank} of $WORLD_SIZE" nice'"""
    line = f'dlrun --nproc-per-node=3 --preload=noisy --wrap={wrap} python3 -c "{program}"'
    lines = cluster.run(line, check=True).stdout.splitlines()
    assert sorted(lines) == ["None False", "None False", "rank 1 of 3 True"]


@pytest.mark.parametrize("command", ["env A=1", "./slow-tool"])
def test_a_scripts_helper_is_not_taken_for_the_program(cluster, command):
    cluster.write("slow-tool", SLOW_TOOL.replace("sleep 7", ""), mode=0o755)
    saves = "import signal; signal.signal(15, lambda *_: exit(print('saved'))); print('up')"
    helper = "python3 -c 'import time; time.sleep(0.3); import absent' 2>/dev/null"
    script = f'#!/bin/bash\n{helper}\n[ $1 = ends ] || exec python3 -c "{saves}; signal.pause()"\n'
    line = f"exec dlrun --wrap='0:{command}' {cluster.write('run.sh', script, mode=0o755)}"
    assert cluster.run(f"{line} ends", check=True).stderr == ""
    job = cluster.spawn(f"{line} waits")
    await_lines(job, 1)
    cluster.run("kill -TERM $(pgrep --oldest --exact dlrun)", check=True)
    assert finish(job)[1] == "saved\n"


@pytest.mark.launcher
def test_input_over_ssh_is_the_same_under_a_profiler(ssh_hosts):
    program = "import sys; print(input(), repr(sys.stdin.read()))"
    line = f'dlrun --hosts=n1 --wrap=0:nice python3 -c "{program}"'
    assert ssh_hosts.run(line, input="yes\n", check=True).stdout == "yes ''\n"


@pytest.mark.parametrize("launch", ["dlrun --", "srun --dl-framework=torch --dl-"])
def test_a_second_wrap_is_said_to_replace_the_first(cluster, launch):
    second = launch.rpartition(" ")[2]
    result = cluster.run(f"{launch}wrap=0:A=1 {second}wrap=0:B=2 sh -c 'echo $A$B'", check=True)
    assert result.stdout == "2\n"
    assert result.stderr.count("wrap counts, so '0:A=1' has no effect") == 1


def test_a_missing_tool_is_named_and_not_tried_again(cluster):
    result = cluster.run("dlrun --nproc-per-node=2 --max-restarts=2 --wrap=1:py-spie sleep 60")
    assert result.returncode == 127
    assert re.search(r"dlrun: rank 1 .*127\ndlrun: +\| env: .py-spie.: No such", result.stderr)
    assert "restart" not in result.stderr.replace("no restart", "").replace("not restart", "")


@pytest.mark.launcher
def test_gdb_can_be_typed_at_over_ssh(ssh_hosts):
    line = "exec dlrun --hosts=n1,n2 --show-ranks=0 --wrap='1:gdb -q --args' sh -c 'echo is $RANK'"
    terminal = Terminal(ssh_hosts, line)
    terminal.expect("(gdb) ")
    terminal.type("run\n")
    terminal.expect("is 1")
    terminal.expect("(gdb) ")
    terminal.type("quit\n")
    assert terminal.process.wait(30) == 0
