"""Imports modules once, and forks a node's ranks from that.

This runs inside sitecustomize, in an interpreter that has the ranks' own command line. A forked
rank just returns from there, so Python itself runs the script, with no frame of ours below it.

The standard input is a packet socket to the agent (supervise/preload/import_process.cpp):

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

import dlrun_forkable as forkable
from dlrun_auto_import import AutoImport
from dlrun_forked_rank import become_rank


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
    baseline = forkable.Baseline()
    auto = AutoImport(baseline, set(os.environ.pop("DL_PRELOAD_OWN", "").split()))
    readers: dict[str, str] = {}

    def note_reader(variable: str, module: str) -> None:
        readers.setdefault(variable, module)
        auto.note_reader(variable, module)

    atexit.register(_finish_heap, baseline)  # The first to be registered is the last to run.
    seeds = _Seeds()
    arguments = forkable.noting_argument_readers(note_reader)
    with forkable.noting_readers(note_reader), arguments, seeds.watching():
        outcome = _import_all(modules, auto)
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    opened = baseline.opened_since()
    # Slurm may signal every process of a step. What is pending here reaches no rank.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if not outcome:
        obstacle = baseline.find_obstacle()
        outcome = ("unforkable", obstacle) if obstacle else ("ready", auto.describe_left_out())
    fields = [*outcome, *(word for pair in readers.items() for word in pair)]
    agent.send(b"".join(os.fsencode(field) + b"\0" for field in fields))

    printed = [os.pread(fd, os.fstat(fd).st_size, 0) for fd in (1, 2)]
    gc.freeze()  # A collection would copy every page that holds an object.
    descriptors = _fork_ranks(agent)
    become_rank(descriptors, opened)
    _unfreeze_main()
    seeds.renew()
    for fd, text in enumerate(printed, start=1):
        with open(fd, "wb", closefd=False) as file:
            file.write(text)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _unfreeze_main() -> None:
    """So that the script's own objects are collected at the exit, and their finalizers run."""
    for each in map(ctypes.py_object, (sys.modules["__main__"], vars(sys.modules["__main__"]))):
        ctypes.pythonapi.PyObject_GC_UnTrack(each)
        ctypes.pythonapi.PyObject_GC_Track(each)


def _finish_heap(baseline: forkable.Baseline) -> None:
    """Collecting the imported modules is most of a rank's exit, since it copies all their pages.

    That is worth it only if a file is still being written, whose buffer one of them may hold on to.
    """
    for fd in baseline.opened_since():
        with suppress(OSError):
            is_written = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
            if is_written and stat.S_ISREG(os.fstat(fd).st_mode):
                gc.unfreeze()


def _script_directory() -> list[str]:
    """What Python is about to put first on its path."""
    program = sys.argv[0]
    if getattr(sys.flags, "safe_path", False):
        return []
    if program in ("-m", "-c", "-", ""):
        return [os.getcwd() if program == "-m" else ""]
    return [program if os.path.isdir(program) else os.path.dirname(os.path.realpath(program))]


def _import_all(modules: list[str], auto: AutoImport) -> "tuple[str, str] | None":
    if site.ENABLE_USER_SITE:
        site.execusercustomize()
    first = _script_directory()
    sys.path[:0] = first
    thresholds = gc.get_threshold()
    gc.set_threshold(0)  # Imports make little garbage, and spend much time looking for it.
    for module in modules:
        if module == "auto":
            auto.import_for_script()
            continue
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


def _fork_ranks(agent: socket.socket) -> list[int]:
    """Through a process that exits at once, so that the agent inherits them."""
    while agent.recv(1):
        if between := os.fork():
            forkable.wait_for(between)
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
