"""Loads dlrun's probe and its preloading, and then the sitecustomize that this one hides.

Every Python below a rank runs this, so it must be quick, and Python 2 must be able to parse it.
It stays on PYTHONPATH for the sake of wrappers that are written in Python, such as `conda run`.
"""

import os
import sys

_modules = os.environ.pop("DL_PRELOAD", None)
if _modules == "":  # dlrun only asks whether we are here.
    os._exit(86 if sys.hexversion >= 0x03090000 else 1)
if _modules:
    import dlrun_preload
elif "DL_PRELOAD_CALL" in os.environ and sys.hexversion >= 0x03090000:
    import dlrun_wrapped

    dlrun_wrapped.wait_unless_turned_away()
try:
    # An import from a zip archive would compile the file twice.
    _probe = {"__name__": "dlrun_probe", "__loader__": sys.modules[__name__].__loader__}
    exec(_probe["__loader__"].get_code("dlrun_probe"), _probe)  # type: ignore[union-attr]
except Exception:  # Python is too old, or was built without sockets.
    _probe = {}

_archive = "/fd/" + os.path.basename(os.path.dirname(__file__))
for _entry in [_each for _each in sys.path if _each[:6] == "/proc/" and _each.endswith(_archive)]:
    sys.path.remove(_entry)
    sys.path_importer_cache.pop(_entry, None)

_this = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError as _error:
    if getattr(_error, "name", __name__) != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, _this)  # The import of this module expects an entry.
    if _modules:
        dlrun_preload.serve_or_exit(_modules.split(","))
    if _probe:
        _probe["start"]()  # type: ignore[misc, operator]
