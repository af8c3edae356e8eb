"""Hosts made of namespaces, and processes that live in them.

Every process is in one PID namespace, whose first process only reads a pipe that we hold. When
we end, however we end, the pipe closes and the kernel kills the rest. No namespace has a name in
the file system, so mounts and network devices go with their last process.
"""

import ctypes
import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import Any

from .config import HEAD, SandboxError

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

_CLONE_NEWPID = 0x20000000
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result != 0:
        reason = os.strerror(ctypes.get_errno())
        raise SandboxError(
            f"cannot use a PID namespace: {reason}; run as root (in a container, a privileged one)"
        )


def _join_pid_namespace(pid: int | str) -> None:
    with open(f"/proc/{pid}/ns/pid", "rb") as namespace:
        _check(_libc.setns(namespace.fileno(), _CLONE_NEWPID))


@contextmanager
def _children_beside(pid: int | None) -> Iterator[None]:
    """Put this thread's next children in the PID namespace of `pid`, or in a new one.

    nsenter could do it, but would stay between us and the command and not pass signals on.
    """
    if pid is None:
        _check(_libc.unshare(_CLONE_NEWPID))
    else:
        _join_pid_namespace(pid)
    try:
        yield
    finally:
        _join_pid_namespace("self")


class _Process(subprocess.Popen[str]):
    """An exception in its `with` block kills it and its group, where Popen would wait for ever."""

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error and self.returncode is None:
            with suppress(ProcessLookupError):  # It leads no group.
                os.killpg(self.pid, signal.SIGKILL)
            self.kill()
        super().__exit__(kind, error, traceback)


class Namespaces:
    """A set of hosts, each held open by one idle process. The head must be added first."""

    def __init__(self) -> None:
        self._holders: dict[str, subprocess.Popen[str]] = {}
        self._children: list[subprocess.Popen[str]] = []

    def add_host(self, host: str, setup: str) -> None:
        """Make a host and run the shell script `setup` in it. Nodes copy the head's mounts."""
        # With SIGCHLD ignored, the kernel reaps the orphans that the first process inherits.
        script = f"{setup}\necho ready\nexec env --ignore-signal=CHLD cat"
        argv = ["unshare", "--mount", "--net", "--uts", "--ipc", "sh", "-ec", script]
        options: dict[str, Any] = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "start_new_session": True,
        }
        if host == HEAD:
            with _children_beside(None):
                holder = self._popen(argv, options)
        else:
            holder = self.spawn(HEAD, argv, **options)
        self._holders[host] = holder
        said = []
        for line in holder.stdout or ():
            if line == "ready\n":
                return
            said.append(line)
        raise SandboxError(f"cannot set up host {host}: {''.join(said).strip()}")

    def pid(self, host: str) -> int:
        """A process of `host`, by the number that it has outside."""
        if host not in self._holders:
            raise SandboxError(f"host {host} is not running; use the sandbox in a `with` block")
        return self._holders[host].pid

    def spawn(self, host: str, argv: Sequence[str], **options: Any) -> subprocess.Popen[str]:
        """Start `argv` on `host` as root. The result is the command itself, not a wrapper."""
        enter = ["nsenter", f"--target={self.pid(host)}", "--mount", "--net", "--uts", "--ipc"]
        with _children_beside(self.pid(HEAD)):
            child = self._popen([*enter, *argv], options)
        self._children = [other for other in self._children if other.poll() is None] + [child]
        return child

    def configure_network(self, host: str, commands: Sequence[str]) -> None:
        """Run ip(8) commands on `host`. They may name another host by its `pid()`."""
        result = subprocess.run(
            ["nsenter", f"--target={self.pid(host)}", "--net", "ip", "-batch", "-"],
            input="\n".join(commands),
            env={"PATH": SYSTEM_PATH},
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode != 0:
            raise SandboxError(f"cannot set up the network of {host}: {result.stderr.strip()}")

    def close(self) -> None:
        """Kill every process inside, and return when all are gone."""
        if HEAD not in self._holders:
            return
        first = self._holders[HEAD]
        first.kill()
        # The first process cannot finish until we have reaped our children in its namespace.
        for process in (*self._children, first):
            process.wait()
        for holder in self._holders.values():
            holder.communicate()
        self._holders.clear()
        self._children.clear()

    @staticmethod
    def _popen(argv: Sequence[str], options: dict[str, Any]) -> subprocess.Popen[str]:
        return _Process(
            argv, env={"PATH": SYSTEM_PATH}, text=True, errors="replace", umask=0o022, **options
        )
