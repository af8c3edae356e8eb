"""Lets a process that is forked from the node's import run the script in this Python's place.

This runs inside sitecustomize, in each Python below a rank's wrapper. It imports only what is built
in, to keep the file system out of it. supervise/preload/wrapped_ranks.hpp is the other side:

    to the agent   the standard streams, and a pipe with the rank, our id, Python's path, the
                   directory and the number of the script's arguments, with NULs between them
    from it        nothing, if this Python is part of the wrapper. Else a line with the id of the
                   forked process, or 0 if there is none; and later one with its wait status
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import os
import sys

_VARIABLE = "DL_PRELOAD_CALL"
_NAME_SIZE = 108  # The agent's socket has a name of full length.


def wait_unless_turned_away() -> None:
    """Returns only if this Python is to run its script itself."""
    name, _, rank = os.environ[_VARIABLE].partition(" ")
    try:
        answers = _call(name, rank)
        forked = _read_line(answers)
    except OSError:
        return
    except KeyboardInterrupt:  # From here, Python would call it a failure to start.
        _end_like(_signal.SIGINT)
    if forked is not None:
        del os.environ[_VARIABLE]
    if not forked:
        os.close(answers)
        return
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _passed_signals())
    _thread.start_new_thread(_pass_signals_on, (forked,))
    status = _read_line(answers)
    _end_like(_signal.SIGKILL if status is None else status)


def _call(name: str, rank: str) -> int:
    agent = _socket.socket(_socket.AF_UNIX)
    reading, writing = os.pipe()
    try:
        details = (rank, os.getpid(), sys.executable, os.getcwd(), len(sys.argv) - 1)
        os.write(writing, os.fsencode("\0".join(map(str, details))))
        os.close(writing)
        agent.connect(f"\0{name}".ljust(_NAME_SIZE, "\0"))
        descriptors = b"".join(fd.to_bytes(4, sys.byteorder) for fd in (0, 1, 2, reading))
        agent.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
        return agent.detach()
    finally:
        agent.close()
        os.close(reading)


def _read_line(fd: int) -> "int | None":
    line = b""
    while (byte := os.read(fd, 1)) not in (b"", b"\n"):
        line += byte
    return int(line) if line else None


def _passed_signals() -> "set[int]":
    """Those of job control must stop this process too, or a shell would go on waiting."""
    return set(_signal.valid_signals()) - {_signal.SIGTSTP, _signal.SIGTTIN, _signal.SIGTTOU}


def _pass_signals_on(forked: int) -> None:
    """A terminal, and a Slurm that signals every process, reach the forked one themselves."""
    while True:
        signal = _signal.sigwaitinfo(_passed_signals())
        if signal.si_pid != 0 and not _is_slurm(signal.si_pid):
            try:
                os.kill(forked, signal.si_signo)
            except ProcessLookupError:
                return


def _is_slurm(sender: int) -> bool:
    try:
        with open(f"/proc/{sender}/comm", "rb") as name:
            return name.read().startswith(b"slurmstepd")
    except OSError:  # A kill command has ended by now.
        return False


def _end_like(status: int) -> None:
    if os.WIFEXITED(status):
        os._exit(os.WEXITSTATUS(status))
    import resource

    signal = os.WTERMSIG(status)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would replace the one that matters.
    if signal != _signal.SIGKILL:
        _signal.signal(signal, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, {signal})
    _signal.raise_signal(signal)
    os._exit(128 + signal)
