"""Answers dlrun's questions, and leaves a process's last words in its node's journal.

A question is one line: `progress`, `evidence`, or `sample MILLISECONDS`. Each line of the answer is
JSON, with the fields of dlrun/probe/probe_client.hpp, and a later line replaces an earlier one.
"""

import json
import os
import stat
import sys
import time
from contextlib import closing, suppress
from typing import Any

import dlrun_collectives as collectives
import dlrun_stacks as stacks

_SAMPLE_SECONDS = 0.005
_MOST_SAMPLES = 4000
_MOST_FRAMES = 10000  # Of whole stacks, which makes about a megabyte.
_FULL_JOURNAL = 16 << 20


def _encode(value: object) -> bytes:
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return text.encode(errors="replace") + b"\n"


def _may_read_recorder(process: "dict[str, Any]") -> bool:
    """A forked child has a copy of its parent's recorder, perhaps with its lock taken."""
    return not process["inherits_torch"]


def _look(process: "dict[str, Any]") -> "dict[str, Any]":
    frames = stacks.frames_of(process["main_thread"])
    rank: dict[str, Any] = {
        "stack": stacks.describe(frames),
        "in_debugger": stacks.is_in_debugger(frames),
        "calls_wait": stacks.calls(frames, "wait"),
        "exception": stacks.uncaught_exception(frames),
    }
    look = {"evidence": rank, "worker": stacks.loader_worker()}
    look["waits_for_child"] = stacks.waits_for_child(frames)
    look["has_torch"] = "torch" in sys.modules
    look["began_at_ms"] = int(process["began_at"] * 1000)
    if _may_read_recorder(process):
        with suppress(Exception):
            rank["has_met"] = collectives.has_met()
            rank["trains_alone"] = collectives.trains_alone()
            rank["progress"] = sum(sum(pair) for pair in collectives.counters())
    return look


def _key(frames: "list[Any]") -> "tuple[Any, ...]":
    return tuple((frame.f_code, frame.f_lineno) for frame in frames)


def _sample(process: "dict[str, Any]", lock: Any, seconds: float) -> "dict[str, Any]":
    interval = max(_SAMPLE_SECONDS, seconds / _MOST_SAMPLES)
    numbers: dict[tuple[Any, ...], int] = {}
    seen: list[Any] = []
    order, in_collective = [], []
    room = _MOST_FRAMES
    due = start = time.monotonic()
    while (now := time.monotonic()) < start + seconds:
        with lock:
            frames = stacks.frames_of(process["main_thread"])
            counters = collectives.counters() if _may_read_recorder(process) else []
            if room < 0 and _key(frames) not in numbers:
                frames = stacks.abridge(frames)
            key = _key(frames)
            if key not in numbers:
                numbers[key] = len(seen)
                seen.append(stacks.describe(frames))
                room -= len(seen[-1])
            del frames  # They would keep the program's variables alive.
        # A look that had to wait for the GIL stands for all the moments that it has missed.
        while due <= now:
            order.append(numbers[key])
            in_collective.append(any(queued > max(done, 0) for queued, done in counters))
            due += interval
        time.sleep(max(due - time.monotonic(), 0))
    flags = "".join("01"[each] for each in in_collective)
    microseconds = round(interval * 1e6)
    return {"interval_us": microseconds, "stacks": seen, "order": order, "in_collective": flags}


def answer(process: "dict[str, Any]", lock: Any, caller: Any) -> None:
    no_sigpipe = 0x4000
    with closing(caller):
        caller.settimeout(10)
        question, *arguments = caller.recv(100).split()
        with lock:
            look = _look(process)
        if question == b"sample" and look["worker"] < 0:
            samples = _sample(process, lock, int(arguments[0]) / 1000)
            with lock:
                look = _look(process)
            look["evidence"]["samples"] = samples
        # The full record may take long, or for ever, so the stack goes first.
        caller.sendall(_encode(look), no_sigpipe)
        if question != b"progress" and look["evidence"].get("has_met"):
            with lock:
                look["evidence"]["groups"] = collectives.groups()
            caller.sendall(_encode(look), no_sigpipe)


def leave_last_words(process: "dict[str, Any]", lock: Any) -> None:
    with lock:
        evidence = _look(process)["evidence"]
        if evidence.get("has_met"):
            with suppress(Exception):
                evidence["groups"] = collectives.groups(nccl=bool(evidence["exception"]))
    if not any(map(evidence.get, ("exception", "has_met", "trains_alone"))):
        return
    inode, rank, holder, fd = process["variable"].split(":")
    writer = {"rank": int(rank), "pid": os.getpid(), "pipe_inode": process["pipe_inode"]}
    line = _encode({**writer, "at_ms": int(time.monotonic() * 1000), "last_words": evidence})
    for path in (f"/proc/self/fd/{fd}", f"/proc/{holder}/fd/{fd}"):
        with suppress(OSError):
            status = os.stat(path)
            is_journal = status.st_ino == int(inode) and stat.S_ISREG(status.st_mode)
            if is_journal and status.st_size < _FULL_JOURNAL:
                with open(path, "ab", buffering=0) as journal:
                    journal.write(line)
                return
