"""What a Python process is doing: its main thread's stack, and the exception that ended it."""

import gc
import sys
from types import FrameType
from typing import Any

_DEEPEST = 100
_DEBUGGERS = ("/bdb.py", "/pdb.py", "/pydevd.py")
_DEBUGGER_STOPS = ("interaction", "do_wait_suspend")


def frames_of(thread: int) -> "list[FrameType]":
    """Innermost first, and without those of the probe's own work at the exit."""
    # Before 3.12, a garbage collection inside this call can deadlock the whole process.
    collects = gc.isenabled()
    gc.disable()
    try:
        frames, frame = [], sys._current_frames().get(thread)
    finally:
        if collects:
            gc.enable()
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return [] if frames and frames[-1].f_globals.get("__name__") == "dlrun_probe" else frames


def describe(frames: "list[FrameType]") -> "list[dict[str, Any]]":
    return [
        {"file": each.f_code.co_filename, "line": each.f_lineno, "function": each.f_code.co_name}
        for each in frames[:_DEEPEST]
    ]


def abridge(frames: "list[FrameType]") -> "list[FrameType]":
    """The innermost frame, and the innermost of the user's own."""
    own = [frame for frame in frames if "/lib/python" not in frame.f_code.co_filename]
    return frames[:1] + [frame for frame in own[:1] if frame is not frames[0]]


def is_in_debugger(frames: "list[FrameType]") -> bool:
    codes = [frame.f_code for frame in frames]
    return any(
        code.co_name in _DEBUGGER_STOPS and code.co_filename.endswith(_DEBUGGERS) for code in codes
    )


def calls(frames: "list[FrameType]", *names: str) -> bool:
    """Whether the innermost line names one of these. A function in C has no frame to show it."""
    if not frames or not set(names) & set(frames[0].f_code.co_names):
        return False
    import dis

    code = frames[0].f_code
    starts, line = dict(dis.findlinestarts(code)), None
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset, line)
        is_name = instruction.opcode in dis.hasname
        if line == frames[0].f_lineno and is_name and instruction.argval in names:
            return True
    return False


def waits_for_child(frames: "list[FrameType]") -> bool:
    files = [frame.f_code.co_filename for frame in frames[:5]]
    is_in_library = any(file.endswith("/subprocess.py") for file in files)
    return is_in_library or calls(frames, "system", "waitpid")


def loader_worker() -> int:
    """This process's number among a PyTorch data loader's workers, or -1."""
    worker = sys.modules.get("torch.utils.data._utils.worker")
    return getattr(getattr(worker, "_worker_info", None), "id", -1)


def uncaught_exception(frames: "list[FrameType]") -> str:
    """As Python prints it. Test runners and debuggers set last_value too, and then go on."""
    error = getattr(sys, "last_value", None)
    if error is None or (frames and frames[-1].f_globals.get("__name__") in ("__main__", "runpy")):
        return ""
    import traceback

    text = "".join(traceback.format_exception(type(error), error, error.__traceback__, limit=-6))
    lines = [line[:500] for line in text.splitlines() if not line.startswith("frame #")]
    return "\n".join(lines[-80:])
