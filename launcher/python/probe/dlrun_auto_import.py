"""preload=auto: imports what the script does at its top, as far as ranks can be forked from that.

Each import is tried in a child. If it goes well, the child carries on as the importing process,
and its parent only waits for it. If not, the child ends and the parent goes on to the next import.
So a module that cannot be forked leaves nothing in the process, and costs none of the earlier work.
"""

import os
import random
import re
import signal
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import dlrun_forkable as forkable
import dlrun_script_imports as script_imports
from dlrun_forked_rank import die_with_parent
from dlrun_script_imports import Import

_SUCCESS = b"+"

# Lightning always reads RANK, but only once it has spent seconds on what it builds on.
_BASES = {
    "lightning": ("torch", "torch._dynamo"),
    "pytorch_lightning": ("torch", "torch._dynamo"),
    "lightning_fabric": ("torch",),
}

_PREPARES_FOR_IMPORTS = re.compile(rb"environ\[.*\] *= |environ\.(update|setd)|putenv|sys\.path\b")


class AutoImport:
    def __init__(self, baseline: forkable.Baseline, own_variables: set[str]) -> None:
        self._baseline = baseline
        self._own_variables = own_variables
        self._verdict = -1  # In a trial, the pipe to the parent.
        self._earlier_finalizers: set[Callable[[], object]] = set()
        self._left_out: dict[str, str] = {}  # With the reason.
        self._failed: set[str] = set()

    def import_for_script(self) -> None:
        imports = script_imports.of_program()
        later = imports.later
        for index, wanted in enumerate(imports.leading):
            if not self._take(wanted):
                rest = [*imports.leading[index + 1 :], *later]
                self._leave_out(rest, f"{wanted.module} may prepare for it")
                return
        self._leave_out(later, f"line {imports.line} of the script may prepare for it")

    def note_reader(self, variable: str, module: str) -> None:
        if self._verdict >= 0 and variable in self._own_variables:
            self._end_trial(f"{module} reads {variable} at import")

    def describe_left_out(self) -> str:
        by_reason: dict[str, list[str]] = {}
        for module, reason in self._left_out.items():
            by_reason.setdefault(reason, []).append(module)
        return "; ".join(f"{', '.join(names)} ({reason})" for reason, names in by_reason.items())

    def _take(self, wanted: Import) -> bool:
        """False if it is left out, and later imports may depend on what it does."""
        top = wanted.module.partition(".")[0]
        if _is_loaded(wanted) or self._failed & {top, wanted.module}:
            return True
        for base in _BASES.get(top, ()):
            self._take(Import(base, is_optional=True))
        reason = self._try(wanted)
        if reason is None or (wanted.is_optional and "ModuleNotFoundError" in reason):
            return True
        self._left_out[wanted.module] = reason
        if wanted.module not in sys.modules:
            self._failed.add(wanted.module)
        if top in _BASES:
            self._failed.add(top)
            return True
        # Its own first imports may be most of its cost.
        inner = script_imports.of_module(wanted.module)
        others = [each for each in inner.leading if each.module.partition(".")[0] != top]
        return all(map(self._take, others)) and not _prepares_for_imports(wanted.module)

    def _leave_out(self, imports: list[Import], reason: str) -> None:
        standard: frozenset[str] = getattr(sys, "stdlib_module_names", frozenset())
        for each in imports:
            top = each.module.partition(".")[0]
            if top not in standard and not _is_loaded(each):
                self._left_out.setdefault(top, reason)

    def _try(self, wanted: Import) -> "str | None":
        """Returns nothing in the child that has imported it, or else the reason in the parent."""
        sizes = _flush_output()
        finalizers = set(_finalizers())
        reading, writing = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        state = random.getstate()
        child = os.fork()
        if child == 0:
            die_with_parent()
            random.setstate(state)  # A module may have chosen a seed.
            os.close(reading)
            self._verdict, self._earlier_finalizers = writing, finalizers
            self._import_or_end(wanted)
            os.write(writing, _SUCCESS)
            os.close(writing)
            self._verdict = -1
            return None
        os.close(writing)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        status = forkable.wait_for(child)
        with open(reading, "rb", buffering=0) as pipe:
            verdict = pipe.read(1000)
        if verdict == _SUCCESS:
            os._exit(125)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for fd, size in sizes.items():  # Each rank will print that itself.
            os.ftruncate(fd, size)
            os.lseek(fd, size, os.SEEK_SET)
        code = os.waitstatus_to_exitcode(status)
        return os.fsdecode(verdict) if verdict else f"importing it ended Python with status {code}"

    def _import_or_end(self, wanted: Import) -> None:
        try:
            __import__(wanted.module, fromlist=wanted.names)
        except BaseException as error:
            self._end_trial(f"importing it raised {error!r:.200}")
        state = random.getstate()
        if obstacle := self._baseline.find_obstacle(own_descriptor=self._verdict):
            self._end_trial(obstacle)
        random.setstate(state)

    def _end_trial(self, reason: str) -> NoReturn:
        os.write(self._verdict, os.fsencode(reason))
        self._verdict = -1
        for finalizer in set(_finalizers()) - self._earlier_finalizers:  # A temporary directory's.
            with suppress(Exception):
                finalizer()
        os._exit(0)


def _finalizers() -> "list[Callable[[], object]]":
    return list(vars(weakref.finalize)["_registry"])


def _is_loaded(wanted: Import) -> bool:
    module = sys.modules.get(wanted.module)
    return module is not None and all(name in vars(module) for name in wanted.names)


def _prepares_for_imports(module: str) -> bool:
    if not (source := script_imports.source_of(module)):
        return False
    with open(source, "rb") as file:
        return _PREPARES_FOR_IMPORTS.search(file.read()) is not None


def _flush_output() -> dict[int, int]:
    """Gives the size of each of the two files that keep it."""
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    return {fd: os.fstat(fd).st_size for fd in (1, 2)}
