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

_loader = sys.modules[__name__].__loader__
_owned: "dict[int, int]" = {}  # The inode behind each of our descriptors.
_answering = _thread.allocate_lock()
_process = {"variable": "", "main_thread": 0, "inherits_torch": False}


def start() -> None:
    _process["variable"] = os.environ.get("DL_PROBE", "")
    if _process["variable"] and sys.hexversion >= 0x03080000:
        _listen()
        os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
        atexit.register(_at_exit)


def _listen() -> None:
    _process["main_thread"] = _thread.get_ident()
    # A signal that the program blocks, or waits for, must not end up in our thread.
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    try:
        journal, rank = str(_process["variable"]).split(":")[:2]
        listener, (reading, writing) = _socket.socket(_socket.AF_UNIX), os.pipe()
        _owned.update({fd: os.fstat(fd).st_ino for fd in (listener.fileno(), reading, writing)})
        os.set_blocking(writing, False)
        listener.settimeout(None)
        listener.bind(f"\0dlrun-probe/{journal}/{rank}/{os.getpid()}/{reading}/{_owned[reading]}")
        listener.listen()
        # faulthandler needs no GIL. SIGURG is ignored by default, so it harms no other process.
        if _signal.getsignal(_signal.SIGURG) == _signal.SIG_DFL:
            faulthandler.register(_signal.SIGURG, writing, all_threads=True)
        _process["listener"] = listener
        _start_thread(_serve, listener)
    except Exception:
        pass  # The script runs without a probe, and dlrun --inspect says so.
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def _start_thread(function: object, *arguments: object) -> None:
    """Some releases of Python crash if they end before a new thread has begun, so wait for that."""
    begun = _thread.allocate_lock()
    begun.acquire()
    _thread.start_new_thread(function, (begun, *arguments))  # type: ignore[call-overload]
    begun.acquire(timeout=1)


def _is_ours(fd: int) -> bool:
    """A script may close all its descriptors, and use their numbers again."""
    try:
        return os.fstat(fd).st_ino == _owned[fd]
    except OSError:
        return False


def _serve(begun: _thread.LockType, listener: _socket.socket) -> None:
    try:
        with open(f"/proc/self/task/{_thread.get_native_id()}/comm", "wb", 0) as name:
            name.write(b"dlrun-probe")
    except (OSError, AttributeError):
        pass
    begun.release()
    try:
        while True:
            caller = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
            peer = caller.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
            if int.from_bytes(peer[4:8], sys.byteorder) == os.geteuid():
                with _answering:
                    _start_thread(_answer, caller)
            else:
                caller.close()
            if not _is_ours(listener.fileno()):
                break
    except Exception:
        pass
    listener.detach()  # Its number may be the script's by now.


def _answer(begun: _thread.LockType, caller: _socket.socket) -> None:
    begun.release()
    _call("answer", caller)


def _call(function: str, *arguments: object) -> None:
    try:
        with _answering:
            for name in ("dlrun_stacks", "dlrun_collectives", "dlrun_answers"):
                if name not in sys.modules:
                    module = type(sys)(name)
                    exec(_loader.get_code(name), vars(module))  # type: ignore[union-attr]
                    sys.modules[name] = module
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
    _answering = _thread.allocate_lock()
    _process["inherits_torch"] = "torch" in sys.modules
    if "listener" in _process:
        _process.pop("listener").detach()  # type: ignore[attr-defined]
    for fd in filter(_is_ours, _owned):
        os.close(fd)
    _owned.clear()
    _listen()


def _at_exit() -> None:
    # A thread that returns from PyTorch into a Python that has ended would abort the process. So
    # wait for an answer that is under way, and let no other begin.
    if not _answering.acquire(timeout=2):
        return
    # An import could make Python forget that it is to die of the SIGINT, which a shell relies on.
    error = getattr(sys, "last_value", None)
    if ("torch.distributed" in sys.modules or error is not None) and type(
        error
    ) is not KeyboardInterrupt:
        _answering.release()
        _call("leave_last_words")
        _answering.acquire(timeout=2)
