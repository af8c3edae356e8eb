"""Lets dlrun ask a hung rank for its stack, and preload modules. It is on PYTHONPATH only for that.

faulthandler dumps from inside the signal handler, so it works in a rank that is blocked in C with
the GIL held. SIGURG is ignored by default, so processes that never load this take no harm.
"""

import faulthandler
import importlib
import os
import signal
import sys


def _answer_signal() -> None:
    if "DL_STACK_FILE" not in os.environ:
        return
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
    try:
        descriptor = os.open(os.environ.pop("DL_STACK_FILE"), flags, 0o600)
    except OSError:  # TMPDIR has just been cleaned. A hang's report will lack this stack.
        return
    faulthandler.register(signal.SIGURG, descriptor, all_threads=True)
    # Data loaders would mix their stacks with the rank's.
    os.register_at_fork(after_in_child=lambda: faulthandler.unregister(signal.SIGURG))


def _leave_the_path(here: str) -> None:
    sys.path[:] = [entry for entry in sys.path if entry != here]
    others = [entry for entry in os.environ.pop("PYTHONPATH", "").split(":") if entry != here]
    if others:
        os.environ["PYTHONPATH"] = ":".join(others)


def _run_the_one_we_hide() -> None:
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)  # The import of this module expects an entry.


def _preload(modules: str) -> None:
    if not modules:  # dlrun only asks whether we are here.
        os._exit(86 if sys.hexversion >= 0x03090000 else 1)
    import dlrun_preload

    _leave_the_path(os.path.dirname(__file__))
    _run_the_one_we_hide()
    dlrun_preload.serve(modules.split(","))


if "DL_PRELOAD" in os.environ:
    try:
        _preload(os.environ.pop("DL_PRELOAD"))
    except BaseException:
        # Python would go on to run the script, in a process that is no rank.
        sys.excepthook(*sys.exc_info())
        os._exit(125)
    _answer_signal()
else:
    _leave_the_path(os.path.dirname(__file__))
    try:
        _answer_signal()
    finally:
        _run_the_one_we_hide()
