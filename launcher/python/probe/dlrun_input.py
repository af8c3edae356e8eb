"""Python's input(), and so breakpoint(), for a rank that is not at the user's terminal.

DL_INPUT says how the rank's input differs from a local one's:

    ask SOCKET RANK   It has none, as over ssh. Its agent fetches each line from the user.
    broadcast         srun copies what is typed to every rank, also what was meant for another.
    broadcast lines   Also, srun shows no prompt until its line has ended.
"""

import os
import select
import socket
import stat
import sys
from collections.abc import Callable
from contextlib import suppress

_NAME_SIZE = 108  # The agent's socket has a name of full length.
_EMPTY_INPUT_MODE = stat.S_IFIFO | 0o444  # What the agent gives in place of /dev/null.
_last_debugger: "list[object]" = [None]


def read(usual: "Callable[[object], str]", caller: object, prompt: object) -> str:
    """`caller` is the object whose method has called input(), if any."""
    way, *details = os.environ.get("DL_INPUT", "usual").split()
    if way == "ask" and _has_no_input():
        return _ask(details[0], details[1], prompt)
    if way == "broadcast" and isinstance(caller, getattr(sys.modules.get("bdb"), "Bdb", ())):
        if caller is not _last_debugger[0]:
            _last_debugger[0] = caller
            _discard_input()
        if details:
            prompt = f"{prompt}\n"
    return usual(prompt)


def _has_no_input() -> bool:
    with suppress(AttributeError, OSError, ValueError):  # The script has replaced sys.stdin.
        stdin = os.fstat(sys.stdin.fileno())
        return stdin.st_mode == _EMPTY_INPUT_MODE or os.path.samestat(stdin, os.stat(os.devnull))
    return False


def _ask(name: str, rank: str, prompt: object) -> str:
    print(prompt, end="", flush=True)
    line = b""
    while not line.endswith(b"\n"):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as agent:
            agent.settimeout(None)
            agent.connect(f"\0{name}".ljust(_NAME_SIZE, "\0"))
            agent.sendall(rank.encode())
            if piece := agent.makefile("rb").read():
                line += piece
                continue
        if not line:
            raise EOFError("EOF when reading a line")
        break
    return line.decode(sys.stdin.encoding, sys.stdin.errors or "strict").rstrip("\n")


def _discard_input() -> None:
    """Or this debugger would run the commands that were typed for another rank's."""
    with suppress(OSError):
        while select.select([0], [], [], 0)[0] and os.read(0, 65536):
            pass
