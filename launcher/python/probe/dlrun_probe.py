"""The probe's dormant part: a thread that sleeps until the job's owner connects to its socket.

Python compiles this file at every start, so the code that answers is in other files, which are
loaded at the first question. include/dlrun/probe/probe_client.hpp describes the other side.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import atexit
import faulthandler
import os
import sys

# By name, since gevent replaces these in their modules.
from _thread import allocate_lock, get_ident, start_new_thread
from os import close
from time import monotonic, sleep

_loader = globals()["__loader__"]
_owned: "dict[int, int]" = {}  # The inode behind each of our descriptors.
_answering = allocate_lock()
_process = {"variable": "", "main_thread": 0, "inherits_torch": False, "pipe_inode": 0}


def start() -> None:
    _process["variable"] = os.environ.get("DL_PROBE", "")
    if _process["variable"] and sys.hexversion >= 0x03080000:
        _listen()
        os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
        atexit.register(_at_exit)
    if "DL_INPUT" in os.environ and sys.hexversion >= 0x03080000:
        builtins = sys.modules["builtins"]
        _process["input"], vars(builtins)["input"] = input, _input


def _input(prompt: object = "", /) -> object:
    caller = sys._getframe(1).f_locals.get("self")
    return _load("dlrun_input")["read"](_process["input"], caller, prompt)  # type: ignore[operator]


def _load(name: str) -> "dict[str, object]":
    if name not in sys.modules:
        module = type(sys)(name)
        exec(_loader.get_code(name), vars(module))
        sys.modules[name] = module
    return vars(sys.modules[name])


def _listen() -> None:
    _process["main_thread"], _process["began_at"] = get_ident(), monotonic()
    # A signal that the program blocks, or waits for, must not end up in our thread.
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    try:
        journal, rank = str(_process["variable"]).split(":")[:2]
        reading, writing = map(_move_up, os.pipe())
        os.set_blocking(writing, False)
        listener = _socket.socket(fileno=_move_up(_socket.socket(_socket.AF_UNIX).detach()))
        _process["listener"], _process["pipe_inode"] = listener, _owned[reading]
        # With a time-out Python waits in poll. A blocked accept would reserve a low descriptor.
        listener.settimeout(2e6)
        listener.bind(f"\0dlrun-probe/{journal}/{rank}/{os.getpid()}/{reading}/{_owned[reading]}")
        listener.listen()
        # faulthandler needs no GIL. SIGURG is ignored by default, so it harms no other process.
        if _signal.getsignal(_signal.SIGURG) == _signal.SIG_DFL:
            faulthandler.register(_signal.SIGURG, writing, all_threads=True)
        _start_thread(_serve, listener)
    except Exception:
        pass  # The script runs without a probe, and dlrun --inspect says so.
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def _move_up(fd: int) -> int:
    """Out of the way of the numbers that a script gets or chooses."""
    try:
        free = next(n for n in range(920, 1000) if not os.path.lexists(f"/proc/self/fd/{n}"))
        _owned[free] = os.fstat(os.dup2(fd, free, inheritable=False)).st_ino
        return free
    finally:
        close(fd)


def _is_ours(fd: int) -> bool:
    """A script may close all its descriptors, and use their numbers again."""
    try:
        return os.fstat(fd).st_ino == _owned.get(fd)
    except OSError:
        return False


def _start_thread(function: object, *arguments: object) -> None:
    """Some releases of Python crash if they end before a new thread has begun, so wait for that."""
    begun = allocate_lock()
    begun.acquire()
    start_new_thread(function, (begun, *arguments))  # type: ignore[call-overload]
    begun.acquire(timeout=1)


def _serve(begun: _thread.LockType, listener: _socket.socket) -> None:
    try:
        with open(f"/proc/self/task/{_thread.get_native_id()}/comm", "wb", 0) as name:
            name.write(b"dlrun-probe")
    except (OSError, AttributeError):
        pass
    begun.release()
    while _is_ours(listener.fileno()):
        try:
            caller = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
            peer = caller.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
            if int.from_bytes(peer[4:8], sys.byteorder) == os.geteuid():
                with _answering:
                    _start_thread(_answer, caller)
            else:
                caller.close()
        except Exception:
            sleep(1)  # The process may be out of descriptors or threads for now.
    listener.detach()


def _answer(begun: _thread.LockType, caller: _socket.socket) -> None:
    begun.release()
    _call("answer", caller)


def _call(function: str, *arguments: object) -> None:
    try:
        with _answering:
            for name in ("dlrun_stacks", "dlrun_collectives", "dlrun_answers"):
                _load(name)
        getattr(sys.modules["dlrun_answers"], function)(_process, _answering, *arguments)
    except Exception:
        pass


def _before_fork() -> None:
    """From 3.12 on, Python would warn a program with one thread that it has several."""
    if sys.hexversion >= 0x030C0000 and _thread._count() == 1:
        import warnings

        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)


def _after_fork() -> None:
    global _answering
    _answering = allocate_lock()
    _process["inherits_torch"] = "torch" in sys.modules
    if "listener" in _process:
        _process.pop("listener").detach()  # type: ignore[attr-defined]
    for fd in filter(_is_ours, _owned):
        close(fd)
    _owned.clear()
    _listen()


def _at_exit() -> None:
    # A thread that returns from PyTorch into a Python that has ended would abort the process. So
    # wait for an answer that is under way, and let no other begin. On a crowded node one can take
    # seconds, and a rank that gave up sooner would leave no evidence.
    if not _answering.acquire(timeout=10):
        return
    error = getattr(sys, "last_value", None)
    # An import could make Python forget that it is to die of the SIGINT, which a shell relies on.
    if type(error) is not KeyboardInterrupt and (
        "torch.distributed" in sys.modules or error is not None
    ):
        _answering.release()
        _call("leave_last_words")
        _answering.acquire(timeout=10)
