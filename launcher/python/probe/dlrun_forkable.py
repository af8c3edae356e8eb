"""Finds what an import has done that forked ranks would lose, or wrongly share."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

_DEVICES = {"/dev/nvidia-uvm": "CUDA", "/dev/kfd": "ROCm"}
_WAYS_TO_READ = ("__getitem__", "__iter__", "__len__", "__contains__", "__add__", "index", "copy")


class Baseline:
    """The process before the import."""

    def __init__(self) -> None:
        self._descriptors = _open_descriptors()
        self._shared_memory = _shared_memory()

    def opened_since(self) -> dict[int, str]:
        return dict(_open_descriptors().items() - self._descriptors.items())

    def find_obstacle(self, own_descriptor: int = -1) -> "str | None":
        opened = self.opened_since()
        opened.pop(own_descriptor, None)
        return _obstacle_in_files(opened, self._shared_memory) or _obstacle_in_threads()


@contextmanager
def noting_readers(note: Callable[[str, str], None]) -> Iterator[None]:
    """Tells `note` of each variable that is looked up, and of the module that does so."""
    mapping: Any = type(os.environ)
    look_up = mapping.__getitem__

    def noting(self: Any, name: Any) -> Any:
        frame: Any = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
            frame = frame.f_back
        if isinstance(name, (str, bytes)):
            note(os.fsdecode(name), frame.f_globals.get("__name__", "a module"))
        return look_up(self, name)

    mapping.__getitem__ = noting
    try:
        yield
    finally:
        mapping.__getitem__ = look_up


@contextmanager
def noting_argument_readers(note: Callable[[str, str], None]) -> Iterator[None]:
    """The same for the script's arguments, as the variable "sys.argv"."""

    def noting(method: str) -> Any:
        def call(self: list[str], *arguments: object) -> Any:
            if (method, arguments) != ("__getitem__", (0,)):  # That is the script's name.
                note("sys.argv", sys._getframe(1).f_globals.get("__name__", "a module"))
            return getattr(list, method)(self, *arguments)

        return call

    original = sys.argv
    watched = sys.argv = type("list", (list,), {way: noting(way) for way in _WAYS_TO_READ})(
        original
    )
    try:
        yield
    finally:
        original[:], sys.argv = list.copy(sys.argv), original
        if sys.getrefcount(watched) > 2:  # A module has kept it, to read it later.
            note("sys.argv", "a module")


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
    if len(os.listdir("/proc/self/task")) > 1:
        if (trial := os.fork()) == 0:
            os._exit(0)
        wait_for(trial)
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


def wait_for(child: int) -> int:
    with suppress(ChildProcessError):  # A module has chosen to ignore SIGCHLD.
        return os.waitpid(child, 0)[1]
    return 0
