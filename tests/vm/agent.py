"""Runs in the guest, and runs the host's commands one at a time.

Each request and each reply is a line of JSON on a serial port. The first reply is unasked, and
says that the guest is up.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys


def run(
    line: str, env: dict[str, str], uid: int, cgroup: str, timeout: float
) -> dict[str, str | int | None]:
    """The status is None after a time-out."""

    def prepare() -> None:
        with open(f"{cgroup}/cgroup.procs", "w") as members:
            members.write("0")
        os.setgid(uid)
        os.setuid(uid)

    # Files, since a daemon that the command leaves behind would hold pipes open.
    with (
        open(os.memfd_create("stdout"), errors="replace") as stdout,
        open(os.memfd_create("stderr"), errors="replace") as stderr,
    ):
        for stream in (stdout, stderr):
            fcntl.fcntl(stream, fcntl.F_SETFL, os.O_APPEND)  # Ranks write at the same time.
        child = subprocess.Popen(
            ["/bin/bash", "--norc", "-c", line],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            env=env,
            cwd=env["HOME"],
            preexec_fn=prepare,
            start_new_session=True,
        )
        status = None
        try:
            status = child.wait(timeout)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        stdout.seek(0)
        stderr.seek(0)
        return {"status": status, "stdout": stdout.read(), "stderr": stderr.read()}


def serve(path: str) -> None:
    port = os.open(path, os.O_RDWR)
    with open(port, closefd=False) as requests, open(port, "w") as replies:
        print("{}", file=replies, flush=True)
        for request in requests:
            print(json.dumps(run(**json.loads(request))), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
