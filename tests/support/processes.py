"""Watches dlrun's processes on sandbox hosts that have no Slurm."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from sandbox.config import UID


def wait_until(condition, what, timeout=30):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.01)
    return result


def user_processes(cluster):
    """The ordinary user's live processes on all hosts: each one's id outside, and its command."""
    namespace = os.readlink(cluster.outside("/proc/1/ns/pid"))
    found = {}
    for directory in Path("/proc").glob("[0-9]*"):
        try:
            if os.readlink(directory / "ns/pid") == namespace and directory.stat().st_uid == UID:
                command = (directory / "cmdline").read_text().replace("\0", " ").strip()
                found[int(directory.name)] = command
        except OSError:
            continue  # It has just ended.
    return {pid: command for pid, command in found.items() if command}


def assert_nothing_left(cluster, but=(), timeout=15):
    def left():
        return {pid: line for pid, line in user_processes(cluster).items() if line not in but}

    try:
        wait_until(lambda: not left(), "all processes to end", timeout)
    except AssertionError:
        raise AssertionError(f"left running: {left()}") from None


def end_what_is_left(cluster):
    """Fails if a test has left a process, and kills it for the sake of the next test."""
    try:
        assert_nothing_left(cluster)
    finally:
        for pid in user_processes(cluster):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def state_of(pid):
    """R, S, T (stopped), ..."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def dlrun_processes(cluster):
    """The ids of dlrun's own processes, oldest first: a front comes before its agent."""
    pids = [pid for pid in user_processes(cluster) if _name(pid) == "dlrun"]
    return sorted(pids, key=lambda pid: (_start_time(pid), pid))  # Ids wrap around.


def parent_of(pid):
    return _stat_field(pid, 4)


def _start_time(pid):
    return _stat_field(pid, 22)


def _stat_field(pid, number):
    """Numbered as in proc(5), where the name in parentheses is the second."""
    try:
        return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[number - 3])
    except OSError:
        return 0  # It has just ended.


def _name(pid):
    try:
        return Path(f"/proc/{pid}/comm").read_text().strip()
    except OSError:
        return ""


def await_lines(process, count):
    """Each rank prints a line once it is ready."""
    lines = [process.stdout.readline() for _ in range(count)]
    assert all(lines), process.stderr.read()
    return lines


def finish(process):
    """The exit code, the rest of stdout, and stderr."""
    stdout, stderr = process.stdout.read(), process.stderr.read()
    return process.wait(60), stdout, stderr
