"""Trouble with the log directory or with TMPDIR never stops a job, and loses no output."""

import json
import os
import re
import signal
import time
from pathlib import Path

import pytest

from fuse_mount import fuse_mount
from processes import (
    assert_nothing_left,
    await_lines,
    dlrun_processes,
    finish,
    wait_until,
)

pytestmark = pytest.mark.launcher

TWO = ["dlrun", "--nproc-per-node=2"]
LOGS = "dlrun: cannot write logs on head: {}; the output goes on to the console"
STALLED = LOGS.format("the file system has not answered for 3 s")
RECORD = "dlrun: the run's record is incomplete: "


class Gate:
    """A file for which ranks wait, in a directory of the test's own."""

    def __init__(self, hosts):
        self.directory = hosts.run("mktemp -d ~/test-XXXXXX", check=True).stdout.strip()
        self._outside = hosts.outside(self.directory)
        self.wait = f"touch {self.directory}/at$RANK; "
        self.wait += f"until [ -e {self.directory}/go ]; do sleep 0.02; done"

    def await_ranks(self, count=2):
        wait_until(lambda: len(list(self._outside.glob("at*"))) == count, "the ranks")

    def open(self):
        (self._outside / "go").touch()


@pytest.fixture
def gate(hosts):
    return Gate(hosts)


@pytest.fixture
def mount(hosts):
    with fuse_mount(hosts) as mounted:
        yield mounted


def logged(hosts, directory):
    return hosts.run(f"cat {directory}/*/*/*/stdout.log", root=True).stdout


def await_logged(hosts, directory, count):
    wait_until(lambda: len(logged(hosts, directory).split()) == count, "the logs")
    wait_until(lambda: list(hosts.outside(directory).glob("*/summary.json")), "the summary")


def test_a_stalled_log_gives_way_to_the_console_and_catches_up(hosts, gate, mount):
    script = f"printf 'early\nha'; {gate.wait}; echo lf$RANK; exec sleep 600"
    job = hosts.spawn([*TWO, f"--log-dir={mount.path}", "-r3", "sh", "-c", script])
    await_logged(hosts, mount.behind, 3)
    mount.stall()
    gate.open()
    assert sorted(await_lines(job, 2)) == ["half0\n", "half1\n"]
    mount.resume()
    wait_until(lambda: logged(hosts, mount.behind) == "early\nhalf0\nearly\nhalf1\n", "the logs")
    job.terminate()
    status, stdout, stderr = finish(job)
    assert (status, stdout, stderr.count("cannot write")) == (143, "", 1), stderr
    assert STALLED in stderr
    assert RECORD not in stderr


def test_a_stalled_log_holds_up_neither_the_console_nor_a_stop(hosts, gate, mount):
    script = f"echo early; {gate.wait}; trap 'echo saved; exit' TERM; seq 100000; sleep 600 & wait"
    job = hosts.spawn([*TWO, f"--log-dir={mount.path}", "sh", "-c", script])
    await_logged(hosts, mount.behind, 2)
    mount.stall()
    gate.open()
    await_lines(job, 200_002)
    job.terminate()
    status, stdout, stderr = finish(job)
    assert (status, stdout, stderr.count("cannot write logs")) == (143, "saved\n" * 2, 1), stderr
    assert RECORD in stderr


def test_a_flood_into_a_stalled_log_is_all_shown_in_bounded_memory(hosts, gate, mount):
    script = f"echo 0; {gate.wait}; seq 6000000; exec sleep 600"  # 47 MB each.
    job = hosts.spawn([*TWO, f"--log-dir={mount.path}", "-r3", "sh", "-c", script])
    await_logged(hosts, mount.behind, 2)
    mount.stall()
    gate.open()
    size = 2 * sum(len(str(number)) + 1 for number in range(1, 6_000_001))
    assert job.stdout.buffer.read(size).count(b"\n") == 12_000_000
    for pid in dlrun_processes(hosts):
        assert int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) < 65536
    mount.resume()
    job.terminate()
    status, stdout, stderr = finish(job)
    assert (status, stdout, stderr.count("cannot write logs")) == (143, "", 1), stderr


def test_a_job_starts_restarts_and_ends_on_a_stalled_directory(hosts, mount):
    mount.stall()
    script = "echo try$TORCHELASTIC_RESTART_COUNT; [ $TORCHELASTIC_RESTART_COUNT = 1 ]"
    flags = [f"--log-dir={mount.path}", "-r3", "--max-restarts=1"]
    result = hosts.run(["dlrun", *flags, "sh", "-c", script], check=True)
    assert (result.stdout, result.stderr.count(STALLED)) == ("try0\ntry1\n", 1), result.stderr
    assert result.stderr.splitlines()[-1].startswith(RECORD)


@pytest.mark.parametrize("later", ["seq 50001 50002", ":"], ids=["more output", "no more"])
def test_what_was_in_a_deleted_log_goes_to_the_console(hosts, gate, later):
    logs = f"{gate.directory}/logs"
    script = f"seq 50000; {gate.wait}; {later}"
    job = hosts.spawn([*TWO, f"--log-dir={logs}", "-r3", "--label", "sh", "-c", script])
    await_logged(hosts, logs, 100_000)
    hosts.run(f"rm -r {logs}", check=True)
    gate.open()
    status, stdout, stderr = finish(job)
    assert (status, stderr) == (0, LOGS.format("they have been deleted") + "\n")
    for rank in "01":
        lines = [line[4:] for line in stdout.splitlines() if line.startswith(f"[{rank}] ")]
        assert lines == [str(n + 1) for n in range(50000 if later == ":" else 50002)]
    [summary] = hosts.outside(logs).glob("*/summary.json")
    assert json.loads(summary.read_text())["status"] == "succeeded"


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ("chmod -R a-w .", "Permission denied"),
        ("i=0; while touch f$i; do i=$((i + 1)); done", "No space left on device"),
    ],
    ids=["read-only", "no inodes"],
)
def test_a_restart_goes_on_without_new_logs(hosts, gate, trouble, reason):
    logs = f"{gate.directory}/logs"
    mount = f"mount -t tmpfs -o nr_inodes=30,X-mount.mkdir none {logs}"
    hosts.run(mount, root=True, check=True)
    script = (
        f"echo try$TORCHELASTIC_RESTART_COUNT; {gate.wait}; [ $TORCHELASTIC_RESTART_COUNT = 2 ]"
    )
    job = hosts.spawn(["dlrun", f"--log-dir={logs}", "-r3", "--max-restarts=2", "sh", "-c", script])
    await_logged(hosts, logs, 1)
    hosts.run(trouble, cwd=logs, root=True, check=True)
    gate.open()
    status, stdout, stderr = finish(job)
    assert (status, logged(hosts, logs), stdout) == (0, "try0\n", "try1\ntry2\n"), stderr
    assert (stderr.count("cannot write logs"), LOGS.format(reason) in stderr) == (1, True), stderr


BEAT = "for i in $(seq 20); do touch {} $DL_HEARTBEAT_FILE 2>/dev/null; sleep 0.1; done"
WATCHED = [*TWO, "--hang-timeout=0.5"]


def test_a_cleaned_tmpdir_is_no_hang_and_stops_no_restart(hosts, gate):
    first = f"echo up; rm -rf $TMPDIR; {BEAT.format('')}; rm -rf $TMPDIR; exit 1"
    script = f"[ $TORCHELASTIC_RESTART_COUNT = 1 ] || {{ {first}; }}; ls $TMPDIR/dlrun-*"
    line = ["dlrun", "--hang-timeout=0.5", "--max-restarts=1", "sh", "-c", script]
    result = hosts.run(line, env={"TMPDIR": gate.directory}, check=True)
    assert "hangs" not in result.stderr
    assert "heartbeat" in result.stdout.split()
    assert hosts.run(f"ls -A {gate.directory}").stdout == ""


def test_a_hang_has_its_stacks_after_tmpdir_was_cleaned(hosts, gate):
    code = "import os, time\nos.system('rm -rf $TMPDIR/*'); print('up')\ntime.sleep(600)\n"
    line = ["dlrun", "--hang-timeout=0.5", hosts.write("sleeper.py", code)]
    result = hosts.run(line, env={"TMPDIR": gate.directory})
    assert (result.returncode, "sleeper.py:3" in result.stderr) == (124, True), result.stderr


def test_a_missing_or_stalled_tmpdir_is_left_for_another(hosts, mount):
    mount.stall()
    reasons = {"/nowhere": "No such file or directory", mount.path: "it has not answered for 3 s"}
    for place, reason in reasons.items():
        line = [*WATCHED, "sh", "-c", "touch $DL_HEARTBEAT_FILE"]
        result = hosts.run(line, env={"TMPDIR": place}, check=True)
        said = f"dlrun: cannot keep temporary files in '{place}' on head: {reason}; using /tmp\n"
        assert result.stderr == said


def test_a_tmpdir_that_stalls_under_the_ranks_is_no_hang(hosts, gate, mount):
    script = f"{gate.wait}; echo up; touch $DL_HEARTBEAT_FILE"
    job = hosts.spawn([*WATCHED, "sh", "-c", script], env={"TMPDIR": mount.path})
    gate.await_ranks()
    mount.stall()
    gate.open()
    await_lines(job, 2)
    time.sleep(3)
    mount.resume()
    assert finish(job) == (0, "", "")


def test_a_heartbeats_date_does_not_matter(hosts):
    """To the agent, a step of the clock is a file whose date is far from now."""
    behind = BEAT.format("-d '1 hour ago'")
    assert hosts.run([*WATCHED, "sh", "-c", behind], check=True).stderr == ""
    ahead = "touch -d '1 hour' $DL_HEARTBEAT_FILE; exec python3 -c 'import time; time.sleep(30)'"
    assert hosts.run([*WATCHED, "sh", "-c", ahead]).returncode == 124


def test_the_time_in_which_an_agent_is_stopped_is_no_silence(hosts, gate):
    script = f"trap 'echo asked for a stack' URG; echo up; {gate.wait}"
    job = hosts.spawn([*TWO, "--hang-timeout=1.5", "sh", "-c", script])
    await_lines(job, 2)
    agent = dlrun_processes(hosts)[1]
    os.kill(agent, signal.SIGSTOP)
    time.sleep(5)
    os.kill(agent, signal.SIGCONT)
    time.sleep(0.3)
    gate.open()
    assert finish(job) == (0, "", "")


def test_nor_does_that_time_count_for_the_start(hosts):
    """An attempt has three times the timeout to start."""
    script = "echo $PPID; for i in $(seq 20); do sleep 0.1; done"
    job = hosts.spawn(["dlrun", "--hang-timeout=1.5", "sh", "-c", script])
    agent = job.stdout.readline().strip()
    both = f"{agent} $(pgrep --parent {agent})"
    hosts.run(f"kill -STOP {both}; sleep 5; kill -CONT {both}", check=True)
    assert finish(job) == (0, "", "")


def test_a_killed_agents_directory_goes_with_the_next_run_and_a_live_ones_stays(hosts, gate):
    env = {"TMPDIR": gate.directory}
    line = ["dlrun", "--hang-timeout=1h", "sh", "-c"]
    waits = [*line, "dirname $DL_HEARTBEAT_FILE; exec sleep 600"]
    killed = hosts.spawn(waits, env=env)
    [stale] = await_lines(killed, 1)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        # The agent first, since the kernel wakes a stopped group when its parent dies.
        for pid in reversed(dlrun_processes(hosts)):
            os.kill(pid, number)
    assert_nothing_left(hosts)
    assert hosts.outside(stale.strip()).is_dir()
    hosts.run(f"mkdir {gate.directory}/dlrun-mydata", check=True)

    live = hosts.spawn(waits, env=env)
    kept = hosts.outside(await_lines(live, 1)[0].strip())
    (kept / "mark").touch()
    hosts.run([*line, "true"], env=env, check=True)
    assert {path.name for path in kept.parent.iterdir()} == {kept.name, "dlrun-mydata"}
    assert (kept / "mark").exists()
    live.terminate()
    assert finish(live)[0] == 143


def test_a_temporary_error_file_is_removed(hosts, gate):
    script = 'echo {} > "$TORCHELASTIC_ERROR_FILE" && exit 3'
    assert hosts.run([*TWO, "sh", "-c", script], env={"TMPDIR": gate.directory}).returncode == 3
    assert hosts.run(f"ls -A {gate.directory}").stdout == ""
