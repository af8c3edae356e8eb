"""Traces a node's slurmd and all that it starts, and tells apart the calls made with root's id."""

import re
import signal
from contextlib import contextmanager
from dataclasses import dataclass, field

from processes import wait_until
from sandbox.config import STATE

_TRACES = f"{STATE}/traces"
_CALLS = "%file,%process,%creds,connect,bind,sendto"
_RESULT = re.compile(r"(\w+)\((.*)\) += (\d+)$")


@dataclass
class Calls:
    """As strace prints them. A process counts as root while any of its three user ids is 0."""

    by_root: list[str] = field(default_factory=list)
    by_user: list[str] = field(default_factory=list)


def _ids_after(call, arguments, ids):
    """The real, effective and saved user id."""
    asked = [int(word) for word in arguments.split(", ")]
    if call == "setuid":
        asked = asked * 3 if ids[1] == 0 else [-1, *asked, -1]
    elif call == "setreuid":
        effective = ids[1] if asked[1] == -1 else asked[1]
        asked.append(effective if asked[0] != -1 or asked[1] not in (-1, ids[0]) else -1)
    return [old if new == -1 else new for old, new in zip(ids, asked, strict=True)]


def _follow(traces, task, ids, calls):
    for line in traces.pop(task, []):
        (calls.by_root if 0 in ids else calls.by_user).append(line)
        call, arguments, result = match.groups() if (match := _RESULT.match(line)) else [""] * 3
        if call in ("setuid", "setreuid", "setresuid"):
            ids = _ids_after(call, arguments, ids)
        elif call in ("clone", "clone3", "fork", "vfork"):
            _follow(traces, result, ids, calls)


@contextmanager
def trace_root(cluster, node):
    """Gives Calls, which are filled in when the block ends."""
    slurmd = f"$(cat {STATE}/slurmd-{node}.pid)"
    line = f"""rm -rf {_TRACES}; mkdir {_TRACES}
        exec strace -ff -qq -e signal=none -e trace={_CALLS} -s 300 -o {_TRACES}/task -p {slurmd}"""
    untraced = f"grep -q 'TracerPid:.0' /proc/{slurmd}/task/*/status"
    calls = Calls()
    with cluster.spawn(line, node, root=True) as strace:
        try:
            wait_until(lambda: cluster.run(untraced, root=True).returncode == 1, "strace")
            yield calls
        finally:
            strace.send_signal(signal.SIGTERM)
    files = sorted(cluster.outside(_TRACES).iterdir(), key=lambda file: int(file.suffix[1:]))
    traces = {file.suffix[1:]: file.read_text().splitlines() for file in files}
    # Parents come first. A task whose start was not seen counts as root's.
    for task in list(traces):
        _follow(traces, task, [0, 0, 0], calls)
