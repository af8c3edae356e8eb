"""A running sandbox: start it, run commands in it, end it."""

import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Self

from . import hosts, slurm
from .config import BUILD, HEAD, HOME, USER, Config, Plugin, SandboxError
from .namespaces import SYSTEM_PATH, Namespaces

Command = str | Sequence[str]
"""A line for bash, or an argument list."""

_PATIENCE_SECONDS = 60


class Sandbox:
    """A context manager. Nothing of the sandbox outlives the block, or this process."""

    def __init__(self, config: Config | None = None) -> None:
        self.config = config or Config()
        self.daemons: dict[str, subprocess.Popen[str]] = {}
        """slurmctld and each slurmd, by host."""
        self._namespaces = Namespaces()

    def __enter__(self) -> Self:
        try:
            hosts.create(self._namespaces, self.config)
            if self.config.slurm:
                self._start_slurm()
        except BaseException:
            self._namespaces.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._namespaces.close()

    def spawn(
        self,
        command: Command,
        host: str = HEAD,
        *,
        env: Mapping[str, str] | None = None,
        root: bool = False,
        cwd: str = HOME,
        **popen_options: Any,
    ) -> subprocess.Popen[str]:
        """Start `command` as the ordinary user, with a login's environment plus `env`.

        Unless `popen_options` say otherwise it has no input, its output goes to pipes, and it
        leads a process group.
        """
        self.config.check_host(host)
        user = "root" if root else USER
        variables = {
            "PATH": ":".join([*self.config.path, BUILD, SYSTEM_PATH]),
            "HOME": HOME,
            "USER": user,
            "LOGNAME": user,
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "SLURM_CONF": slurm.CONF,
            **(env or {}),
        }
        argv = [
            *("setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"),
            # A login ignores no signal, even if this process does as a script's background job.
            *("env", "--ignore-environment", "--default-signal", f"--chdir={cwd}"),
            *(f"{name}={value}" for name, value in variables.items()),
            *(["/bin/bash", "--norc", "-c", command] if isinstance(command, str) else command),
        ]
        defaults = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "start_new_session": True,
        }
        return self._namespaces.spawn(host, argv, **(defaults | popen_options))

    def run(
        self,
        command: Command,
        host: str = HEAD,
        *,
        env: Mapping[str, str] | None = None,
        input: str = "",
        root: bool = False,
        cwd: str = HOME,
        timeout: float = _PATIENCE_SECONDS,
        check: bool = False,
    ) -> subprocess.CompletedProcess[str]:
        """Run `command` to its end. A time-out raises, and with `check` so does a failure."""
        with self.spawn(command, host, env=env, root=root, cwd=cwd, stdin=subprocess.PIPE) as child:
            try:
                stdout, stderr = child.communicate(input, timeout)
            except subprocess.TimeoutExpired as error:
                said = ((error.stdout or b"") + (error.stderr or b"")).decode(errors="replace")
                raise SandboxError(f"{command!r} ran for over {timeout} s:\n{said}") from None
        if check and child.returncode != 0:
            raise SandboxError(f"{command!r} exited with {child.returncode}:\n{stdout}{stderr}")
        return subprocess.CompletedProcess(command, child.returncode, stdout, stderr)

    def write(self, path: str, text: str, *, mode: int = 0o644, root: bool = False) -> str:
        """Write a file, and return its absolute path. A relative `path` is in the shared home."""
        target = PurePosixPath(HOME, path)
        script = 'mkdir -p "$1" && cat > "$2" && chmod "$3" "$2"'
        argv = ["sh", "-c", script, "sh", str(target.parent), str(target), f"{mode:o}"]
        self.run(argv, input=text, root=root, check=True)
        return str(target)

    def read(self, path: str, host: str = HEAD) -> str:
        return self.run(["cat", "--", path], host, root=True, check=True).stdout

    def outside(self, path: str, host: str = HEAD) -> Path:
        """Where this process finds `host`'s `path`. Absolute links below it lead back out."""
        return Path(f"/proc/{self._namespaces.pid(host)}/root{PurePosixPath(HOME, path)}")

    def set_plugin(self, plugin: Plugin | None) -> None:
        """Rewrite plugstack.conf. Every later command and step reads it; slurmd itself does not."""
        if plugin:
            if not plugin.path.is_file():
                raise SandboxError(f"no plugin at {plugin.path}; `./dev build` makes one")
            # A private copy is readable by the user, and safe from a rebuild.
            copy = self.outside(f"{slurm.PLUGINS}/{plugin.path.name}")
            copy.unlink(missing_ok=True)
            shutil.copyfile(plugin.path, copy)
            copy.chmod(0o755)
        self.write(slurm.PLUGSTACK, slurm.plugstack_line(plugin) if plugin else "", root=True)

    def node_states(self) -> dict[str, str]:
        """Each node's state as sinfo gives it: idle, mixed, drained, ..."""
        lines = self.run(["sinfo", "--noheader", "--Node", "--format=%N %T"]).stdout.splitlines()
        return dict(line.split() for line in lines)

    def cancel_jobs(self) -> None:
        """Cancel every job, and wait until the queue is empty."""

        def empty() -> bool:
            jobs = self.run(["squeue", "--noheader", "--format=%A"], check=True).stdout.split()
            if jobs:
                self.run(["scancel", *jobs], root=True)
            return not jobs

        self._wait_until(empty, "the queue to empty")

    def logs(self, lines: int = 20) -> str:
        """The end of each daemon's log."""
        return self.run(f"tail -n {lines} {slurm.LOGS}/*", root=True).stdout

    def _start_slurm(self) -> None:
        for path, text in slurm.files(self.config).items():
            self.write(path, text, root=True)
        self.run(slurm.preparation(self.config), root=True, check=True)
        self.set_plugin(self.config.plugin)

        self._start_daemon(HEAD)
        # Clients and slurmd back off for a second or more if they find no controller.
        listening = ["ss", "--no-header", "--listening", "--tcp"]
        self._wait_until(lambda: bool(self.run(listening, check=True).stdout), "slurmctld")
        for node in self.config.nodes:
            self._start_daemon(node)
        idle = dict.fromkeys(self.config.nodes, "idle")
        self._wait_until(lambda: self.node_states() == idle, "the nodes to register")

    def _start_daemon(self, host: str) -> None:
        quiet = subprocess.DEVNULL
        self.daemons[host] = self.spawn(
            slurm.daemon(host), host, root=True, cwd="/", stdout=quiet, stderr=quiet
        )

    def _wait_until(self, condition: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            for host, daemon in self.daemons.items():
                if daemon.poll() is not None:
                    said = self.read(f"{slurm.LOGS}/{host}.stderr").strip()
                    raise SandboxError(f"Slurm's daemon on {host} ended:\n{said}")
            if time.monotonic() > deadline:
                raise SandboxError(f"waited {_PATIENCE_SECONDS} s for {what}:\n{self.logs()}")
            time.sleep(0.02)
