"""Starts, watches and removes one node of Ray, with the step's own CPUs, GPUs and memory.

`ray start` runs inside this process, so Ray's daemons are its children. They are watched and ended
by their ids, and any other Ray on the host is left alone.
"""

import argparse
import io
import os
import shlex
import shutil
import signal
import site
import sys
import threading
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

_VITAL = ("raylet", "gcs_server")
_QUOTED_LINES = 8

# Ray's own shares and bounds.
_STORE_SHARE = 0.3
_SMALLEST_STORE = 80 << 20
_LARGEST_STORE = 200 * 10**9

# Ray's defaults are fixed numbers, on which two clusters would clash. 0 is any free port.
_FREE_PORTS = ("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0")


class RayError(Exception):
    """Ray has failed on this node."""


class Node:
    def __init__(self, place: argparse.Namespace, died: Callable[[str], None]) -> None:
        self._place = place
        if place.address == "127.0.0.1":  # Ray would take this for "find my address".
            place.address = "127.0.0.2"
        self._died = died
        self._directory = ""

    def import_ray(self) -> None:
        # An actor is no rank: it may make a world of its own, or launch one.
        for name in ("DL_PROBE", "DL_INPUT", "PET_LOCAL_RANKS_FILTER"):
            os.environ.pop(name, None)
        try:
            import ray.scripts.scripts  # noqa: F401
        except ModuleNotFoundError as error:
            raise RayError(
                f"{sys.executable} on {self._place.host} has no module {error.name}; activate "
                "Ray's environment first, or name its Python in PYTHON_EXEC"
            ) from None

    def start_head(self, directory: str) -> dict[str, str]:
        """Gives the variables with which the others find it."""
        place = self._place
        own = [f"--port={place.ray_port}", f"--dashboard-port={place.dashboard_port}"]
        flags = ["--head", *own, *_flags_in("DL_RAY_HEAD_FLAGS")]
        if os.environ.get("RAY_USAGE_STATS_ENABLED") != "1":
            flags.append("--disable-usage-stats")
        # Ray Client's server would take a fixed port. This leaves it out unless a port is given.
        vars(sys.modules["ray.scripts.scripts"])["get_ray_client_dependency_error"] = ImportError
        _keep_dashboard_from_asking_clouds(directory)
        self._start(directory, flags)
        with open(os.path.join(directory, "ray_current_cluster")) as file:
            variables = {"RAY_ADDRESS": file.read().strip()}
        variables["RAY_AUTH_TOKEN_PATH"] = os.environ["RAY_AUTH_TOKEN_PATH"]
        os.environ.update(variables)
        return variables

    def start_worker(self, directory: str, variables: dict[str, str]) -> None:
        os.environ.update(variables)
        self._start(directory, [f"--address={variables['RAY_ADDRESS']}"])

    def describe_cluster(self, nodes: int) -> str:
        text = f"Ray runs on {nodes} node{'s' * (nodes > 1)}, at {os.environ['RAY_ADDRESS']}"
        if not os.path.isdir(
            os.path.join(sys.modules["ray"].__path__[0], "_private/authentication")
        ):
            return (
                f"{text}; this release has no tokens, so anyone who reaches it can run code as you"
            )
        return f"{text}; its token is in {os.environ['RAY_AUTH_TOKEN_PATH']} on each"

    def remove(self) -> None:
        processes = self._descendants()
        scratch = [path for process in processes for path in _fork_servers_directories(process)]
        for process in processes:
            with suppress(OSError):
                os.kill(process.pid, signal.SIGKILL)
        for path in scratch:
            shutil.rmtree(path, ignore_errors=True)
        if self._directory and self._place.logs:
            with suppress(OSError):
                shutil.copytree(self._logs(), os.path.join(self._place.logs, "ray"), symlinks=True)
        # Daemons that are dying may still be making files.
        for _ in range(100):
            if os.path.exists(self._directory):
                shutil.rmtree(self._directory, ignore_errors=True)

    def _start(self, directory: str, own_flags: list[str]) -> None:
        place = self._place
        self._make_directory(directory)
        cpus = _count_cpus()
        if cpus < place.gpus:
            print(
                f"dlrun: Ray has {cpus} CPU{'s' * (cpus > 1)} for {place.gpus} GPUs on {place.host}"
                ", so actors that ask for one of each may wait for ever; give --cpus-per-task",
                file=sys.stderr,
                flush=True,
            )
        flags = [
            *(f"--node-ip-address={place.address}", f"--temp-dir={directory}", *_FREE_PORTS),
            *(f"--num-cpus={cpus}", f"--num-gpus={place.gpus}", *_memory_flags(cpus)),
            *_flags_in("DL_RAY_FLAGS"),
            *own_flags,
        ]
        # Even when told its address, Ray looks for it by aiming a socket at a public DNS server.
        vars(sys.modules["ray._private.services"])["get_node_ip_address"] = lambda *_: place.address
        _notice_joining_sooner()
        said = io.StringIO()
        try:
            with redirect_stdout(said), redirect_stderr(said):
                sys.modules["ray.scripts.scripts"].start.main(flags, standalone_mode=False)
        except (Exception, SystemExit) as error:
            reason = f"{said.getvalue()}\n{error}"
            raise RayError(_quoting(f"Ray did not start on {place.host}", reason)) from None
        for daemon in sys.modules["psutil"].Process().children():
            if daemon.name() in _VITAL:
                threading.Thread(
                    target=self._watch, args=(daemon, daemon.name()), daemon=True
                ).start()

    def _make_directory(self, directory: str) -> None:
        """It has the head's name on every node, as older releases of Ray assume."""
        try:
            os.makedirs(directory, 0o700, exist_ok=True)
            if os.lstat(directory).st_uid != os.geteuid():
                raise PermissionError(f"{directory} is someone else's")
            self._directory = directory
            token = os.environ["RAY_AUTH_TOKEN_PATH"] = os.path.join(directory, "token")
            with suppress(FileExistsError), open(token, "x") as file:  # Nodes may share it.
                file.write(self._place.token)
        except OSError as error:
            raise RayError(f"on {self._place.host}: {error}; set RAY_TMPDIR to another") from None
        os.environ.pop("RAY_AUTH_TOKEN", None)

    def _watch(self, daemon: Any, name: str) -> None:
        with suppress(ChildProcessError):  # Python's subprocess module has reaped it.
            os.waitpid(daemon.pid, 0)
        errors = ""
        with suppress(OSError), open(f"{self._logs()}/{name}.err", errors="replace") as file:
            errors = file.read()
        self._died(_quoting(f"lost Ray's node on {self._place.host}: its {name} has ended", errors))

    def _logs(self) -> str:
        return os.path.join(self._directory, "session_latest", "logs")

    def _descendants(self) -> list[Any]:
        psutil = sys.modules.get("psutil")
        return list(psutil.Process().children(recursive=True)) if psutil else []


def _notice_joining_sooner() -> None:
    """Ray looks once a second whether its node has joined, on the head and then on the workers."""
    ray, services = sys.modules["ray"], vars(sys.modules["ray._private.services"])
    get_node = services["get_node"]

    def get_node_once_joined(address: str, node_id: str) -> Any:
        with suppress(Exception):  # Ray's own look follows in any case, and says what is wrong.
            client, node = ray._raylet.GcsClient(address=address), ray.NodeID.from_hex(node_id)
            deadline = time.monotonic() + 10
            while not client.check_alive([node], timeout=5)[0] and time.monotonic() < deadline:
                time.sleep(0.03)
        return get_node(address, node_id)

    services["get_node"] = get_node_once_joined


def _keep_dashboard_from_asking_clouds(directory: str) -> None:
    """It asks their metadata servers even with statistics off, unless its home has this file."""
    services = vars(sys.modules["ray._private.services"])
    start = services["start_api_server"]

    def start_with_other_home(*arguments: Any, **options: Any) -> Any:
        Path(directory, "ray_bootstrap_config.yaml").write_text("{}")
        usual = dict(os.environ)
        os.environ.update(HOME=directory, PYTHONUSERBASE=site.getuserbase())
        try:
            return start(*arguments, **options)
        finally:
            os.environ.clear()
            os.environ.update(usual)

    services["start_api_server"] = start_with_other_home


def _fork_servers_directories(process: Any) -> list[str]:
    """The dashboard has such a server, whose socket is in TMPDIR rather than with Ray's files."""
    with suppress(Exception):  # It may have ended.
        if any("multiprocessing.forkserver" in word for word in process.cmdline()):
            places = {os.path.dirname(each.laddr) for each in process.net_connections("unix")}
            return [place for place in places if os.path.basename(place).startswith("pymp-")]
    return []


def _flags_in(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise RayError(f"{variable} is not a list of flags: {error}") from None


def _quoting(text: str, said: str) -> str:
    lines = [line for line in said.splitlines() if line.strip()]
    return "\n  ".join([text, *lines[-_QUOTED_LINES:]])


def _count_cpus() -> int:
    """Slurm's count holds also where it does not bind a step."""
    return int(os.environ.get("SLURM_CPUS_ON_NODE") or len(os.sched_getaffinity(0)))


def _memory_flags(cpus: int) -> list[str]:
    """Ray sees a container's limit, but not a step's."""
    per_node, per_cpu = (int(os.getenv(f"SLURM_MEM_PER_{each}") or 0) for each in ("NODE", "CPU"))
    limits = [(per_node or per_cpu * cpus) << 20, *_cgroup_limits()]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    granted = min((limit for limit in limits if 0 < limit < installed), default=0)
    if not granted:
        return []
    room = shutil.disk_usage("/dev/shm").free * 0.9
    store = max(int(min(granted * _STORE_SHARE, room, _LARGEST_STORE)), _SMALLEST_STORE)
    return [f"--object-store-memory={store}", f"--memory={max(granted - store, store)}"]


def _cgroup_limits() -> list[int]:
    """Of our own cgroup and those above it, where a site's default for a job shows."""
    limits = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, own = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        for cgroup in [Path(own), *Path(own).parents] if name else []:
            with suppress(OSError, ValueError):  # "max" is no limit.
                limits.append(int(Path(f"/sys/fs/cgroup/{controller}/{cgroup}/{name}").read_text()))
    return limits
