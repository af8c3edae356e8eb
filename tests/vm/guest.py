"""A running guest: boot it, run commands in it, end it."""

import json
import select
import subprocess
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sandbox import BUILD, CHECKOUT, HOME, USER
from sandbox.config import UID
from sandbox.namespaces import SYSTEM_PATH

from . import machine

CGROUPS = "/sys/fs/cgroup"

_TIMEOUT_SECONDS = 180

# About one boot in twenty stalls inside the emulated kernel, before any program has run.
_BOOT_ATTEMPTS = 3
_BOOT_SILENCE_SECONDS = 45


class GuestError(Exception):
    """The guest cannot be started, or did not do as asked."""


class Guest:
    def __init__(self, qemu: subprocess.Popen[str], console: Path) -> None:
        self._qemu = qemu
        self._console = console

    def await_boot(self) -> bool:
        """False if the console has stood still for too long."""
        assert self._qemu.stdout
        size, silent_seconds = 0, 0
        while not select.select([self._qemu.stdout], [], [], 1)[0]:
            earlier, size = size, self._console.stat().st_size
            silent_seconds = silent_seconds + 1 if size == earlier else 0
            if silent_seconds == _BOOT_SILENCE_SECONDS:
                return False
        self._receive(0)
        return True

    def run(
        self,
        line: str,
        *,
        env: Mapping[str, str] | None = None,
        root: bool = False,
        cgroup: str = CGROUPS,
        timeout: float = _TIMEOUT_SECONDS,
        check: bool = False,
    ) -> subprocess.CompletedProcess[str]:
        """Run a line of bash to its end, as the ordinary user, in `cgroup`.

        A time-out raises, and with `check` so does a failure.
        """
        login = {"PATH": f"{BUILD}:{SYSTEM_PATH}", "HOME": HOME, "USER": "root" if root else USER}
        request = {
            "line": line,
            "env": {**login, **(env or {})},
            "uid": 0 if root else UID,
            "cgroup": cgroup,
            "timeout": timeout,
        }
        try:
            print(json.dumps(request), file=self._qemu.stdin, flush=True)
        except BrokenPipeError:
            raise self._lost("has ended") from None
        reply = self._receive(timeout + _TIMEOUT_SECONDS)
        status, stdout, stderr = reply["status"], reply["stdout"], reply["stderr"]
        if status is None:
            raise GuestError(f"{line!r} ran for over {timeout} s:\n{stdout}{stderr}")
        if check and status != 0:
            raise GuestError(f"{line!r} exited with {status}:\n{stdout}{stderr}")
        return subprocess.CompletedProcess(line, status, stdout, stderr)

    def _receive(self, seconds: float) -> Any:
        assert self._qemu.stdout
        if not select.select([self._qemu.stdout], [], [], seconds)[0]:
            self._qemu.kill()  # A late reply would be taken for the next command's.
            raise self._lost(f"was silent for {seconds} s")
        reply = self._qemu.stdout.readline()
        if not reply:
            raise self._lost("has ended")
        return json.loads(reply)

    def _lost(self, how: str) -> GuestError:
        return GuestError(f"the guest {how}:\n{_last_lines(self._console)}")


def _last_lines(console: Path) -> str:
    return "\n".join(console.read_text(errors="replace").splitlines()[-40:])


@contextmanager
def boot(kernel: Path, build: Path, scratch: Path, files: Mapping[str, str]) -> Iterator[Guest]:
    """A guest with this machine's /usr, `build` and `files`. It cannot outlive this process."""
    shares = {
        "/usr": Path("/usr"),
        BUILD: build,
        f"{CHECKOUT}/tests/gpu": Path(__file__).parents[1] / "gpu",
    }
    initrd, console = scratch / "initrd", scratch / "console"
    machine.write_initrd(initrd, kernel, shares, files)
    console.touch()
    command = [
        "setpriv",
        "--pdeathsig=KILL",
        *machine.qemu_command(kernel, initrd, console, shares),
    ]
    pipe = subprocess.PIPE
    for _ in range(_BOOT_ATTEMPTS):
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as qemu:
            try:
                guest = Guest(qemu, console)
                if guest.await_boot():
                    yield guest
                    return
            finally:
                qemu.kill()
        warnings.warn(f"the guest stalled while booting:\n{_last_lines(console)}", stacklevel=1)
    raise GuestError(f"the guest did not boot in {_BOOT_ATTEMPTS} attempts")
