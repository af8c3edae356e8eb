"""Imports modules once, and forks a node's ranks from that.

This runs inside sitecustomize, in an interpreter that has the ranks' own command line. A forked
rank just returns from there, so Python itself runs the script, with no frame of ours below it.

The standard input is a packet socket to the agent (supervise/agent/preloader.cpp):

    to the agent   once: an outcome, its detail, then each variable that was read and its reader
    from it        for each attempt: a packet, then one with descriptors for each rank, then another
    to it          a packet once the ranks are the agent's own children

Each rank then reads its order from its last descriptor, and answers with its id and any error.
Fields end with a NUL.
"""

import atexit
import ctypes
import fcntl
import gc
import io
import os
import random
import signal
import site
import socket
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

_PR_SET_PDEATHSIG = 1
_DEVICES = {"/dev/nvidia-uvm": "CUDA", "/dev/kfd": "ROCm"}


def serve_or_exit(modules: list[str]) -> None:
    """Returns only in a rank."""
    try:
        _serve(modules)
    except BaseException:
        # Python would go on to run the script, in a process that is no rank.
        sys.excepthook(*sys.exc_info())
        os._exit(125)


def _serve(modules: list[str]) -> None:
    agent = socket.socket(fileno=os.dup(0))
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    inherited = _open_descriptors()
    shared_before = _shared_memory()
    seeds = _Seeds()
    with _noting_readers() as readers, seeds.watching():
        outcome = _import_all(modules)
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    opened = {fd: path for fd, path in _open_descriptors().items() if fd not in inherited}
    # Slurm may signal every process of a step. What is pending here reaches no rank.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if not outcome:
        obstacle = _obstacle_in_files(opened, shared_before) or _obstacle_in_threads()
        outcome = ("unforkable", obstacle) if obstacle else ("ready", "")
    fields = [*outcome, *(word for pair in readers.items() for word in pair)]
    agent.send(b"".join(os.fsencode(field) + b"\0" for field in fields))

    printed = [os.pread(fd, os.fstat(fd).st_size, 0) for fd in (1, 2)]
    gc.freeze()  # A collection would copy every page that holds an object.
    descriptors = _fork_ranks(agent)
    _become_rank(descriptors, opened)
    atexit.register(gc.unfreeze)  # Or __main__ is never collected, nor its files flushed.
    seeds.renew()
    for fd, text in enumerate(printed, start=1):
        with open(fd, "wb", closefd=False) as file:
            file.write(text)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _script_directory() -> list[str]:
    """What Python is about to put first on its path."""
    program = sys.argv[0]
    if getattr(sys.flags, "safe_path", False):
        return []
    if program in ("-m", "-c", "-", ""):
        return [os.getcwd() if program == "-m" else ""]
    return [program if os.path.isdir(program) else os.path.dirname(os.path.realpath(program))]


def _import_all(modules: list[str]) -> "tuple[str, str] | None":
    if site.ENABLE_USER_SITE:
        site.execusercustomize()
    first = _script_directory()
    sys.path[:0] = first
    thresholds = gc.get_threshold()
    gc.set_threshold(0)  # Imports make little garbage, and spend much time looking for it.
    for module in modules:
        try:
            __import__(module)
        except BaseException as error:
            missing = error.name if isinstance(error, ModuleNotFoundError) else None
            if missing and f"{module}.".startswith(f"{missing}."):
                return "missing", module
            return "unforkable", f"importing {module} raised {error!r:.200}"
    if gc.get_threshold()[0] == 0:
        gc.set_threshold(*thresholds)
    for entry in first:
        with suppress(ValueError):
            sys.path.remove(entry)
    return None


@contextmanager
def _noting_readers() -> Iterator[dict[str, str]]:
    """Gives each variable that was looked up, with the first module that did so."""
    readers: dict[str, str] = {}
    mapping: Any = type(os.environ)
    look_up = mapping.__getitem__

    def noting(self: Any, name: Any) -> Any:
        frame: Any = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
            frame = frame.f_back
        if isinstance(name, (str, bytes)):
            readers.setdefault(os.fsdecode(name), frame.f_globals.get("__name__", "a module"))
        return look_up(self, name)

    mapping.__getitem__ = noting
    try:
        yield readers
    finally:
        mapping.__getitem__ = look_up


class _Seeds:
    """A rank gets fresh random numbers, unless a module has chosen a seed."""

    def __init__(self) -> None:
        self._chosen: Any = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        seed, values = random.seed, []

        def noting(a: Any = None, version: int = 2) -> None:
            values.append(a)
            seed(a, version)

        random.seed = noting
        yield
        random.seed = seed
        if values and values[-1] is not None:
            self._chosen = random.getstate()

    def renew(self) -> None:
        if self._chosen:  # Every fork has seeded it afresh.
            random.setstate(self._chosen)
        numpy = sys.modules.get("numpy.random")
        if numpy and numpy.mtrand._rand._bit_generator._seed_seq is not None:  # seed() drops it.
            numpy.seed()
        torch = sys.modules.get("torch")
        if torch and torch.initial_seed() >> 32:  # Its own have 64 bits, and people's are small.
            torch.default_generator.seed()


def _open_descriptors() -> dict[int, str]:
    paths = {}
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):  # That of the listing itself.
            paths[int(name)] = os.readlink(f"/proc/self/fd/{name}")
    return paths


def _shared_memory() -> set[str]:
    with open("/proc/self/maps", errors="replace") as maps:
        return {line for line in maps if line.split()[1] == "rw-s"}


def _obstacle_in_files(opened: dict[int, str], shared_before: set[str]) -> "str | None":
    for path in opened.values():
        if path in _DEVICES:
            return f"the import initialised {_DEVICES[path]}"
    for path in opened.values():
        is_scratch = path.endswith(" (deleted)")
        if is_scratch or not path.startswith("/") or path.startswith("/dev/infiniband/"):
            return f"the import left {path} open"
    if _shared_memory() - shared_before:
        return "the import mapped shared memory, as a multiprocessing lock does"
    # The first rank to exit would delete it.
    finalizers: Any = getattr(sys.modules.get("weakref"), "finalize", None)
    for finalizer in getattr(finalizers, "_registry", {}).values():
        if type(finalizer.weakref()).__name__ == "TemporaryDirectory":
            return "the import made a TemporaryDirectory"
    return None


def _obstacle_in_threads() -> "str | None":
    # A pool that can be forked, such as OpenBLAS's, ends its threads now.
    if (trial := os.fork()) == 0:
        os._exit(0)
    _wait_for(trial)
    if threads := [each for each in os.listdir("/proc/self/task") if _is_other_thread(each)]:
        return f"the import left {len(threads)} thread(s) running"
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return "the import left a child process"
    return None


def _is_other_thread(thread: str) -> bool:
    """A thread that has been joined stays listed for a moment, marked as exiting."""
    exiting = 0x4
    with suppress(OSError), open(f"/proc/self/task/{thread}/stat", "rb") as file:
        flags = int(file.read().rpartition(b")")[2].split()[6])
        return int(thread) != os.getpid() and not flags & exiting
    return False


def _wait_for(child: int) -> None:
    with suppress(ChildProcessError):  # A module has chosen to ignore SIGCHLD.
        os.waitpid(child, 0)


def _fork_ranks(agent: socket.socket) -> list[int]:
    """Through a process that exits at once, so that the agent inherits them."""
    while agent.recv(1):
        if between := os.fork():
            _wait_for(between)
            agent.send(b".")
            continue
        while descriptors := socket.recv_fds(agent, 1, 4)[1]:
            with suppress(OSError):  # The agent finds that this rank does not answer.
                if os.fork() == 0:
                    agent.close()
                    return descriptors
            for descriptor in descriptors:
                os.close(descriptor)
        break
    os._exit(0)


def _become_rank(descriptors: list[int], opened: dict[int, str]) -> None:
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
    elif verb == b"cgroup":
        with open(value, "wb", buffering=0) as members:
            members.write(b"0")
    else:
        _obey_numbers(verb, [int(word) for word in value.split()])


def _obey_numbers(verb: bytes, numbers: list[int]) -> None:
    libc, word = ctypes.CDLL(None), ctypes.c_ulong
    if verb == b"parent":
        libc.prctl(_PR_SET_PDEATHSIG, word(signal.SIGKILL))
        if os.getppid() != numbers[0]:
            raise OSError("it is not the agent's child; does a wrapper start Python?")
    elif verb == b"group" and numbers[0]:
        os.setpgid(0, numbers[0])
    elif verb == b"group":
        os.setsid()
    elif verb == b"cpus":
        os.sched_setaffinity(0, numbers)
    elif verb == b"memory":  # As for any rank, the default policy will do where this is refused.
        call, mode, bits, *mask = numbers
        libc.syscall(word(call), word(mode), (word * len(mask))(*mask), word(bits))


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
