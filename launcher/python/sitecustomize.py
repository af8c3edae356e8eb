"""Lets dlrun ask a hung rank for its stack. It is first on PYTHONPATH only with a hang time-out.

faulthandler dumps from inside the signal handler, so it works in a rank that is blocked in C with
the GIL held. SIGURG is ignored by default, so processes that never load this take no harm.
"""

import faulthandler
import importlib
import os
import signal
import sys


def _answer_signal(path: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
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


_leave_the_path(os.path.dirname(__file__))
try:
    if "DL_STACK_FILE" in os.environ:
        _answer_signal(os.environ.pop("DL_STACK_FILE"))
finally:
    _run_the_one_we_hide()
