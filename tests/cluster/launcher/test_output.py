"""What ranks print: whole lines, labels, progress bars, logs, slow readers and full disks."""

import os
import re
import signal
import time
from collections import Counter
from pathlib import Path

import pytest

from processes import dlrun_processes, finish, state_of, user_processes, wait_until

pytestmark = pytest.mark.launcher

TWO = ["dlrun", "--nproc-per-node=2"]
BOTH_STREAMS = ["sh", "-c", "echo out$RANK; echo err$RANK >&2"]
IN_HALVES = """
import os, sys
width, count = map(int, sys.argv[1:])
half = os.environ["RANK"].encode() * (width // 2)
for i in range(count):
    for piece in (half, half, b"\\n"):
        stream = sys.stderr if i % 2 else sys.stdout
        stream.buffer.write(piece)
"""


@pytest.mark.parametrize(("width", "count"), [(200, 250), (10_000, 250), (3_000_000, 2)])
@pytest.mark.parametrize("label", ["", "--label"])
def test_no_line_is_torn(hosts, width, count, label):
    script = hosts.write("halves.py", IN_HALVES)
    line = f"dlrun --nproc-per-node=8 --bind=none {label} {script} {width} {count} 2>&1"
    lines = Counter(hosts.run(line, check=True).stdout.splitlines())
    expected = {f"[{rank}] " * bool(label) + str(rank) * width: count for rank in range(8)}
    torn = sum(number for text, number in lines.items() if text not in expected)
    assert (torn, sorted(lines.values())) == (0, [count] * 8)


def test_a_half_line_waits_for_its_end_and_a_last_line_gets_one(hosts):
    result = hosts.run([*TWO, "sh", "-c", "printf a$RANK; sleep 0.3; printf 'b\nc'"], check=True)
    assert sorted(result.stdout.splitlines(keepends=True)) == ["a0b\n", "a1b\n", "c\n", "c\n"]


@pytest.mark.parametrize("flags", ["", "--log-dir=lone", "--max-restarts=1"])
def test_a_lone_ranks_bytes_are_untouched(hosts, flags):
    make = "{ head -c 100000 /dev/urandom; printf .; } > in"
    hosts.run(f"{make}; dlrun {flags} cat < in | cmp in", check=True)


def test_a_filter_that_outlives_its_script_passes_everything_on(hosts):
    script = "exec > >(sleep 0.3; sed s/^/x/ | cat); sleep 99 & seq 3000"
    result = hosts.run([*TWO, "bash", "-c", script], check=True)
    assert (result.stdout.count("x"), result.stderr) == (6000, "")


@pytest.mark.parametrize("script", ["exec > >(exec sleep 999)", "yes | cat | sleep 999 & :"])
def test_a_filter_that_never_ends_is_killed_and_named(hosts, script):
    result = hosts.run([*TWO, "bash", "-c", f"{script}; sleep 0.2"], check=True)
    assert "killed 'sleep', which still read from a rank 2 s after its end" in result.stderr


def test_ranks_that_have_ended_behind_a_slow_reader_are_not_hung(hosts):
    """What they print fits in dlrun's buffers, but not in the reader's pipe."""
    job = hosts.spawn([*TWO, "--hang-timeout=1s", "seq", "20000"])
    time.sleep(4)
    status, stdout, stderr = finish(job)
    assert (status, stdout.count("\n"), stderr) == (0, 40000, "")


def test_a_progress_bar_moves_before_its_line_ends(hosts):
    bar = r"printf '\r10%%'; until [ -e shown ]; do sleep 0.01; done; printf '\r99%%\n'"
    job = hosts.spawn(["dlrun", "--label", "sh", "-c", bar])
    assert job.stdout.buffer.read(8) == b"\r[0] 10%"
    hosts.write("shown", "")
    assert job.stdout.buffer.read() == b"\r[0] 99%\n"
    assert job.wait(30) == 0


def logs(hosts, directory):
    (run,) = hosts.outside(directory).iterdir()
    return {str(path.relative_to(run)): path.read_text() for path in run.rglob("*.log")}


def test_nodes_share_a_log_directory(hosts):
    flags = ["--nnodes=2", "--master-addr=n1", "--log-dir=shared"]
    jobs = [
        hosts.spawn([*TWO, *flags, f"--node-rank={node}", *BOTH_STREAMS], f"n{node + 1}")
        for node in range(2)
    ]
    assert [sorted(finish(job)[1].split()) for job in jobs] == [["out0", "out1"], ["out2", "out3"]]
    assert logs(hosts, "shared") == {
        f"attempt_0/{rank}/std{stream}.log": f"{stream}{rank}\n"
        for rank in range(4)
        for stream in ("out", "err")
    }


def test_streams_are_redirected_teed_and_filtered(hosts):
    flags = ["--log-dir=some", "-r", "3", "--tee=1:1", "--duplicate-stderr-filters=r1"]
    result = hosts.run([*TWO, *flags, *BOTH_STREAMS], check=True)
    assert (result.stdout, result.stderr) == ("[default1]:out1\n", "")
    assert logs(hosts, "some")["attempt_0/0/filtered_stderr.log"] == "err1\n"
    assert hosts.run([*TWO, "--local-ranks-filter=1", *BOTH_STREAMS]).stdout == "out1\n"


def test_a_hidden_ranks_failure_is_shown(hosts):
    script = "[ $RANK = 0 ] || { echo secret woe >&2; exit 3; }"
    result = hosts.run([*TWO, "--local-ranks-filter=0", "sh", "-c", script])
    assert (result.returncode, "| secret woe" in result.stderr) == (3, True), result.stderr


@pytest.mark.parametrize("program", ["yes", "python3 -c 'while True: print(\"y\")'"])
def test_a_reader_that_leaves_ends_the_job_quietly(hosts, program):
    result = hosts.run(f"dlrun --nproc-per-node=2 {program} | head -1; exit ${{PIPESTATUS[0]}}")
    assert (result.returncode, result.stdout, result.stderr) == (141, "y\n", "")


def blocked_writers(hosts):
    writers = [pid for pid, command in user_processes(hosts).items() if command.startswith("seq")]
    return len(writers) == 2 and all(state_of(pid) == "S" for pid in writers)


def peak_mib(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def test_a_slow_reader_holds_the_ranks_back_and_loses_nothing(hosts):
    job = hosts.spawn([*TWO, "seq", "5000000"])  # 39 MB each.
    wait_until(lambda: blocked_writers(hosts), "the ranks to block")
    lines = job.stdout.buffer.read(60_000_000).count(b"\n")
    assert max(map(peak_mib, dlrun_processes(hosts))) < 15
    assert lines + job.stdout.buffer.read().count(b"\n") == 10_000_000
    assert job.wait(30) == 0


def test_a_stalled_reader_does_not_keep_the_job_from_stopping(hosts):
    job = hosts.spawn([*TWO, "--grace=0", "seq", "5000000"])
    wait_until(lambda: blocked_writers(hosts), "the ranks to block")
    os.kill(dlrun_processes(hosts)[0], signal.SIGTERM)
    assert job.wait(30) == 143


def test_a_full_console_is_reported(hosts):
    result = hosts.run("dlrun --nproc-per-node=2 echo hi > /dev/full")
    assert result.returncode == 125
    assert "up to 6 bytes of output could not be written: No space left" in result.stderr


def test_what_a_full_log_cannot_take_goes_to_the_console(hosts):
    hosts.run(
        "mkdir /tmp/small && mount -t tmpfs -o size=8k none /tmp/small", root=True, check=True
    )
    result = hosts.run(
        "dlrun --log-dir=/tmp/small -r3 sh -c 'seq 99999; printf 100000'", check=True
    )
    assert "cannot write logs on head: No space left" in result.stderr
    logged = hosts.run("cat /tmp/small/*/*/0/stdout.log", check=True).stdout
    assert {*logged.split(), *result.stdout.split()} >= {str(n + 1) for n in range(100000)}
