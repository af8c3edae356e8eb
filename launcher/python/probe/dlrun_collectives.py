"""Reads PyTorch's flight recorder, and reduces its megabyte to a short record for each group.

All of PyTorch's names here are private. Where one is missing, the rank gives only its stack.
"""

import sys
import time
from typing import Any

_KEPT_CALLS = 256
_OTHER_WAYS_TO_MEET = ("horovod", "mpi4py", "torch_xla")


def _dumps(*, entries: bool, nccl: bool = True) -> "dict[str, Any]":
    """By backend."""
    c10d = sys.modules.get("torch._C._distributed_c10d")
    functions = {"gloo": getattr(c10d, "_dump_fr_trace", None)}
    if nccl and getattr(sys.modules.get("torch.cuda"), "_initialized", False):
        functions["nccl"] = getattr(c10d, "_dump_nccl_trace", None)
    pickle: Any = sys.modules.get("pickle")  # PyTorch has imported it.
    return {
        backend: pickle.loads(dump(entries, False, False))
        for backend, dump in functions.items()
        if dump
    }


def counters() -> "list[tuple[int, int]]":
    """For each group, how many operations were queued and finished. This asks CUDA nothing."""
    return [
        (int(status["last_enqueued_collective"]), int(status["last_completed_collective"]))
        for dump in _dumps(entries=False).values()
        for status in dump.get("pg_status", {}).values()
    ]


def _world() -> Any:
    return getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)


def has_met() -> bool:
    """Whether it is in a process group, or ever was."""
    return bool(
        getattr(_world(), "pg_names", None)
        or getattr(sys.excepthook, "__name__", "") == "_distributed_excepthook"
        or counters()
    )


def trains_alone() -> bool:
    base = getattr(sys.modules.get("torch.optim"), "Optimizer", None)
    uses_rpc = getattr(sys.modules.get("torch.distributed.rpc"), "_init_counter", 0)
    if base is None or uses_rpc or any(name in sys.modules for name in _OTHER_WAYS_TO_MEET):
        return False
    kinds = [base]
    for kind in kinds:
        kinds += kind.__subclasses__()
    # PyTorch marks the step function of an optimizer's class when it makes the first one.
    has_optimizer = any(hasattr(kind.step, "hooked") for kind in kinds)
    return has_optimizer and (not has_met() or _accelerate_ignores_its_group())


def _accelerate_ignores_its_group() -> bool:
    """With no usable GPU it joins a process group, and then takes itself for the only process."""
    state = getattr(sys.modules.get("accelerate.state"), "PartialState", None)
    return getattr(state, "_shared_state", {}).get("num_processes") == 1 and not counters()


def _describe_call(entry: Any) -> "tuple[str, int, str]":
    elements = 0
    for shape in entry["input_sizes"]:
        size = 1
        for extent in shape:
            size *= extent
        elements += size
    types = ",".join(sorted(set(entry.get("input_dtypes", ()))))
    return entry["profiling_name"].rpartition(":")[2], elements, types


def _reduce(entries: "list[Any]") -> "dict[str, Any]":
    by_number: dict[int, Any] = {}
    for entry in entries:
        if entry["pg_id"] == entries[-1]["pg_id"]:  # A destroyed group's name is used again.
            by_number.setdefault(entry["collective_seq_id"], entry)
    queued = max(by_number)
    unfinished = [number for number, entry in by_number.items() if not entry["retired"]]
    kinds: dict[tuple[str, int, str], int] = {}
    calls = []
    for number in range(queued, max(queued - _KEPT_CALLS, 0), -1):
        if number not in by_number:
            break
        calls.append(kinds.setdefault(_describe_call(by_number[number]), len(kinds)))
    times = [entry["time_created_ns"] for entry in by_number.values()]
    pauses = sorted(times[i] - times[i - 1] for i in range(1, len(times)))
    since = by_number[min(unfinished, default=queued)]["time_created_ns"]
    return {
        "queued": queued,
        "finished": min(unfinished, default=queued + 1) - 1,
        "age_ms": (time.time_ns() - since) // 10**6,
        "usual_pause_ms": pauses[-2] // 10**6 if len(pauses) > 1 else 0,  # The longest is start-up.
        "kinds": [{"operation": op, "elements": size, "type": name} for op, size, name in kinds],
        "calls": calls[::-1],
    }


def _describe_members(ranks: "list[int]") -> "dict[str, int]":
    stride = ranks[1] - ranks[0] if len(ranks) > 1 else 1
    is_regular = ranks == list(range(ranks[0], ranks[-1] + 1, stride))
    return {"size": len(ranks), "first": ranks[0], "stride": stride if is_regular else 0}


def groups(*, nccl: bool = True) -> "list[dict[str, Any]]":
    """NCCL's entries query CUDA under a lock, so a rank that is ending well leaves them out."""
    dumps = _dumps(entries=True, nccl=nccl)
    entries: dict[str, list[Any]] = {}
    for backend, dump in dumps.items():
        for entry in dump.get("entries", ()):
            if not entry["is_p2p"]:
                entries.setdefault(f"{backend}:{entry['process_group'][0]}", []).append(entry)
    records = {name: _reduce(calls) for name, calls in entries.items()}
    world = _world()
    for group, number in list(getattr(world, "pg_names", {}).items()):
        for backend in dumps:
            name = f"{backend}:{number}"
            is_used_here = backend in str(world.pg_backend_config.get(group))
            if name not in records and is_used_here and _is_unused(group):
                records[name] = {}
            if name in records and group in world.pg_group_ranks:
                records[name].update(_describe_members(sorted(world.pg_group_ranks[group])))
    return [{"name": name, **record} for name, record in records.items()]


def _is_unused(group: Any) -> bool:
    """As opposed to one whose entries have been pushed out, or were never recorded."""
    try:
        return bool(group._get_sequence_number_for_group() == 0)
    except (AttributeError, RuntimeError):
        return False
