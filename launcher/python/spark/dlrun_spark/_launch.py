"""Runs dlrun as one node of a training: in a barrier task or, in local mode, on the driver."""

import ctypes
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pyspark import cloudpickle

Params = Mapping[str, Any]
"""What Spark tells a task: local_mode, num_processes, num_tasks and log_streaming_client."""

# Spark's description of the task. dlrun describes each rank anew, and finds the ranks a port.
_TASK_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "RANK", "NODE_RANK", "WORLD_SIZE")

_RUN_PICKLE = (
    "import pathlib, pickle, sys; pickle.loads(pathlib.Path(sys.argv.pop()).read_bytes())()"
)
_QUOTED_LINES = 100
_PR_SET_PDEATHSIG = 1


class Launcher:
    """One training's settings. Made on the driver, and pickled into each task."""

    def __init__(self, flags: Sequence[str], secret: str, tasks_share_console: bool) -> None:
        self._flags = flags
        self._secret = secret
        self._tasks_share_console = tasks_share_console

    def call(self, params: Params, function: Callable[[], Any]) -> Any:
        """Call `function` in each rank. The node that has rank 0 returns that rank's value."""
        with tempfile.TemporaryDirectory(prefix="dlrun-") as directory:
            call, result = Path(directory, "call.pickle"), Path(directory, "result.pickle")

            def in_rank() -> None:
                is_first = os.environ["RANK"] == "0"
                value = function()
                if is_first:
                    result.write_bytes(cloudpickle.dumps(value))

            call.write_bytes(cloudpickle.dumps(in_rank))
            self.run_python(params, ["-c", _RUN_PICKLE, str(call)])
            if _node_rank(params) > 0:
                return None
            if not result.exists():
                raise RuntimeError("dlrun: rank 0 exited before the function returned a value")
            return cloudpickle.loads(result.read_bytes())

    def run_python(self, params: Params, arguments: Sequence[str]) -> None:
        """Run this interpreter as the node's ranks. Raises unless all nodes' ranks succeed."""
        command = [_find_dlrun(), *_node_flags(params), *self._flags, "--no-python"]
        environment = {k: v for k, v in os.environ.items() if k not in _TASK_VARIABLES}
        last_lines: deque[str] = deque(maxlen=_QUOTED_LINES)
        with subprocess.Popen(
            [*command, sys.executable, "-u", *arguments],
            env=environment | {"DLRUN_SECRET": self._secret},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="backslashreplace",
            preexec_fn=_tie_to_this_process(),
        ) as dlrun:
            try:
                for line in dlrun.stdout or ():
                    last_lines.append(line)
                    self._show(params, line)
            except BaseException:
                dlrun.kill()  # Its ranks go with it.
                raise
        if dlrun.returncode != 0:
            raise RuntimeError(
                f"dlrun: the training failed with code {dlrun.returncode}; "
                f"its last lines on {socket.gethostname()}:\n{''.join(last_lines)}"
            )

    def _show(self, params: Params, line: str) -> None:
        driver = params.get("log_streaming_client")
        if driver:
            driver.send(line.removesuffix("\n"))
        if not driver or driver.failed or not self._tasks_share_console:
            print(line, end="", flush=True)


def _find_dlrun() -> str:
    path = shutil.which("dlrun")
    if path is None:
        raise FileNotFoundError(
            f"dlrun: not on PATH on {socket.gethostname()}; install it there, or add its "
            "directory to PATH (spark.executorEnv.PATH for executors)"
        )
    return path


def _node_rank(params: Params) -> int:
    return 0 if params["local_mode"] else int(os.environ["NODE_RANK"])


def _node_flags(params: Params) -> list[str]:
    nodes = 1 if params["local_mode"] else params["num_tasks"]
    each, left_over = divmod(params["num_processes"], nodes)
    ranks = f"--nproc-per-node={each + (_node_rank(params) < left_over)}"
    if nodes == 1:
        return ["--standalone", ranks]
    endpoint = "--rdzv-endpoint={MASTER_ADDR}:{MASTER_PORT}".format_map(os.environ)
    return [f"--nnodes={nodes}", f"--node-rank={_node_rank(params)}", endpoint, ranks]


def _tie_to_this_process() -> Callable[[], None]:
    """What a child calls to die with us. Spark cancels a task with SIGKILL, which runs no code."""
    prctl = ctypes.CDLL(None).prctl  # Loading a library is not safe after a fork.
    parent = os.getpid()

    def in_child() -> None:
        if prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)) != 0 or os.getppid() != parent:
            raise OSError

    return in_child
