"""Makes a process that was just forked into a rank, by the agent's order."""

import ctypes
import fcntl
import io
import os
import resource
import signal
import stat
import sys
from contextlib import suppress
from typing import Any

_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def become_rank(descriptors: list[int], opened: dict[int, str]) -> None:
    with open(descriptors.pop(), "r+b", buffering=0) as line:
        try:
            order = line.readall()
            line.write(b"%d\0" % os.getpid())
            for field in order.split(b"\0")[:-1]:
                _obey(*field.split(b" ", 1))
            for fd, descriptor in enumerate(descriptors):
                os.dup2(descriptor, fd)
                os.close(descriptor)
            _renew_streams()
            for fd in opened:
                _unshare_position(fd)
        except BaseException as error:
            with suppress(OSError):
                line.write(os.fsencode(f"cannot be forked: {error}"))
            os._exit(125)


def _obey(verb: bytes, value: bytes) -> None:
    if verb == b"set":
        name, _, text = value.partition(b"=")
        os.environb[name] = text
    elif verb == b"unset":
        os.environb.pop(value, None)
    elif verb == b"argument":
        for words in _command_lines():
            words.append(os.fsdecode(value))
    elif verb == b"cgroup":
        with open(value, "wb", buffering=0) as members:
            members.write(b"0")
    else:
        _obey_numbers(verb, [int(word) for word in value.split()])


def _obey_numbers(verb: bytes, numbers: list[int]) -> None:
    libc, word = ctypes.CDLL(None), ctypes.c_ulong
    if verb == b"parent":
        die_with_parent()
        if os.getppid() != numbers[0]:
            raise OSError("a wrapper has adopted it, in place of dlrun")
    elif verb == b"group" and numbers[0]:
        os.setpgid(0, numbers[0])
    elif verb == b"group":
        os.setsid()
    elif verb == b"drop-arguments":
        for words in _command_lines():
            del words[len(words) - numbers[0] :]
    elif verb == b"like":
        _take_over_settings(numbers[0])
    elif verb == b"cpus":
        os.sched_setaffinity(0, numbers)
    elif verb == b"memory":  # As for any rank, the default policy will do where this is refused.
        call, mode, bits, *mask = numbers
        libc.syscall(word(call), word(mode), (word * len(mask))(*mask), word(bits))


def _command_lines() -> list[list[str]]:
    return [sys.argv, *([sys.orig_argv] if hasattr(sys, "orig_argv") else [])]


def _take_over_settings(pid: int) -> None:
    """Those that a wrapper makes with taskset, nice, ulimit, umask and nohup."""
    os.sched_setaffinity(0, os.sched_getaffinity(pid))
    os.setpriority(os.PRIO_PROCESS, 0, os.getpriority(os.PRIO_PROCESS, pid))
    for limit in (value for name, value in vars(resource).items() if name.startswith("RLIMIT_")):
        resource.setrlimit(limit, resource.prlimit(pid, limit))
    with open(f"/proc/{pid}/status", errors="replace") as file:
        status = dict(line.split(":", 1) for line in file)
    if "Umask" in status:
        os.umask(int(status["Umask"], 8))
    for number in signal.valid_signals():
        is_untouched = signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
        if int(status["SigIgn"], 16) >> (number - 1) & 1 and is_untouched:
            signal.signal(number, signal.SIG_IGN)


def _renew_streams() -> None:
    """In place, since modules hold on to them. They have cached what kind of file they are on."""
    streams: Any = (sys.__stdin__, sys.__stdout__, sys.__stderr__)
    for fd, stream in enumerate(streams):
        buffer = raw = io.FileIO(fd, stream.mode, closefd=False)
        raw.name = stream.name
        if hasattr(stream.buffer, "raw"):
            buffer = stream.buffer
            type(buffer).__init__(buffer, raw)
        by_line = not stream.write_through and (fd == 2 or os.isatty(fd))
        settings = (stream.encoding, stream.errors, "\n", by_line, stream.write_through)
        io.TextIOWrapper.__init__(stream, buffer, *settings)


def _unshare_position(fd: int) -> None:
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        return
    own = os.open(f"/proc/self/fd/{fd}", fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_NOFOLLOW)
    os.lseek(own, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
    os.dup2(own, fd, os.get_inheritable(fd))
    os.close(own)
