"""The ranks of --framework=ray: the head, a worker on each other node, and the driver.

The workers and the driver connect to the head's rank, and give the token, their role and their
host. Every step then follows a line on that connection, so nobody sleeps for a guess:

    to either       a welcome
    to a worker     where Ray's head is, once it runs
    from it         that it has joined
    to the driver   the same, once all have joined; it then executes the user's program

Ray must outlast a driver that saves its work on a signal. So after a signal, the head ends only
when the driver has, and a worker only when the head has.
"""

import argparse
import fcntl
import hmac
import json
import os
import queue
import secrets
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Any, NoReturn

import dlrun_ray_node as ray_node

_JOIN_SECONDS = 600
_SAY_WAITING_AFTER_SECONDS = 60
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_DRIVERS_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU)
_LOCK_DESCRIPTOR = 899  # Out of the way of those that a script chooses.

_events: "queue.SimpleQueue[tuple[str, Any]]" = queue.SimpleQueue()


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("host", "address", "head-host", "head-address", "logs"):
        parser.add_argument(f"--{name}")
    for name in ("gpus", "meeting-port", "nodes", "ray-port", "dashboard-port"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("program", nargs="*")
    place = parser.parse_args()
    place.token = os.environ.pop("DL_RAY_TOKEN")
    role = os.environ["DL_ROLE"]
    if role == "driver":
        _run_driver(place)
    _follow_signals()
    node = ray_node.Node(place, lambda text: _events.put(("died", text)))
    try:
        (_run_head if role == "head" else _run_worker)(place, node)
        failure = None
    except ray_node.RayError as error:
        failure = str(error)
    node.remove()
    if failure:
        _fail(failure)
    os._exit(0)


def _follow_signals() -> None:
    """Through a pipe, since a signal that goes to one of Ray's threads wakes no other."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)
    for number in (*_STOP_SIGNALS, *_DRIVERS_SIGNALS):
        signal.signal(number, lambda *_: None)

    def follow() -> None:
        while os.read(reading, 1)[0] not in _STOP_SIGNALS:
            pass
        _events.put(("stop", None))

    threading.Thread(target=follow, daemon=True).start()


def _say(text: str) -> None:
    print(f"dlrun: {text}", file=sys.stderr, flush=True)


def _fail(text: str, code: int = 1) -> NoReturn:
    _say(text)
    os._exit(code)


def _send(link: socket.socket, message: object) -> None:
    with suppress(OSError):  # The agents find out who has died.
        link.sendall(json.dumps(message).encode() + b"\n")


def _receive(link: socket.socket) -> Any:
    with suppress(OSError, ValueError), link.makefile("rb", buffering=0) as lines:
        return json.loads(lines.readline(4096))
    return None


def _call_head(place: argparse.Namespace) -> "socket.socket | None":
    """Nothing if we were stopped first."""
    deadline = time.monotonic() + _JOIN_SECONDS
    while _events.empty():
        try:
            link = socket.create_connection((place.head_address, place.meeting_port), 5)
            _send(link, {"token": place.token, "role": os.environ["DL_ROLE"], "host": place.host})
            link.settimeout(None)
            # Until the head starts, its agent keeps the port for it, and answers nobody.
            if _receive(link):
                return link
            reason = "it has closed the connection"
        except OSError as error:
            reason = str(error)
        if time.monotonic() > deadline:
            _fail(f"cannot reach {place.head_host} at port {place.meeting_port}: {reason}")
        time.sleep(0.02)
    return None


def _run_driver(place: argparse.Namespace) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    link = _call_head(place)
    cluster = link and _receive(link)
    if not cluster:
        signal.pause()  # The head's own failure will end the job, and be named as the cause.
        os._exit(1)
    # Such a lock lasts through the exec, and is not shared with the program's children.
    with open(cluster["lock"], "w") as file:
        os.dup2(file.fileno(), _LOCK_DESCRIPTOR)
    fcntl.lockf(_LOCK_DESCRIPTOR, fcntl.LOCK_EX)
    os.environ.update(cluster["variables"])
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python has chosen to ignore them.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(place.program[0], place.program)
    except OSError as error:
        code = 127 if isinstance(error, FileNotFoundError) else 126
        _fail(f"cannot run {place.program[0]!r}: {error.strerror}", code)


def _listen(place: argparse.Namespace) -> None:
    family = socket.AF_INET6 if ":" in place.head_address else socket.AF_INET
    listener = socket.create_server(("", place.meeting_port), family=family, backlog=4096)

    def hear(link: socket.socket) -> None:
        link.settimeout(30)
        hello = _receive(link)
        token = hello.get("token") if isinstance(hello, dict) else None
        if not hmac.compare_digest(ascii(token), ascii(place.token)):
            return
        link.settimeout(None)
        _send(link, "welcome")
        _events.put((hello["role"], link))
        if _receive(link):
            _events.put(("joined", hello["host"]))

    def accept() -> None:
        while True:
            with suppress(OSError, RuntimeError):
                threading.Thread(target=hear, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def _run_head(place: argparse.Namespace, node: ray_node.Node) -> None:
    _listen(place)
    node.import_ray()
    parent = os.path.abspath(os.environ.get("RAY_TMPDIR") or "/tmp")
    directory = os.path.join(parent, f"dlrun-ray-{secrets.token_hex(4)}")
    variables = node.start_head(directory)
    lock = os.path.join(directory, "driver")
    cluster = {"directory": directory, "variables": variables, "lock": lock}
    links = _gather(place, cluster)
    if links is None:
        return
    _say(node.describe_cluster(place.nodes))
    _send(links["driver"][0], cluster)
    _await_stop()
    with open(lock, "w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)


def _gather(place: argparse.Namespace, cluster: object) -> "dict[str, list[socket.socket]] | None":
    """The connections by role, once all have joined. Nothing if we were stopped first."""
    links: dict[str, list[socket.socket]] = {"driver": [], "worker": []}
    joined = [place.host]
    started = time.monotonic()
    while len(joined) < place.nodes or not links["driver"]:
        try:
            kind, value = _events.get(timeout=_SAY_WAITING_AFTER_SECONDS)
        except queue.Empty:
            text = f"Ray has {len(joined)} of {place.nodes} nodes: {', '.join(joined):.200}"
            if time.monotonic() - started > _JOIN_SECONDS:
                raise ray_node.RayError(f"{text}; the others have not joined") from None
            _say(f"{text}; waiting for the others")
            continue
        if kind == "stop":
            return None
        if kind == "died":
            raise ray_node.RayError(value)
        if kind == "joined":
            joined.append(value)
        else:
            links[kind].append(value)
        if kind == "worker":
            _send(value, cluster)
    return links


def _await_stop() -> None:
    kind, value = _events.get()
    if kind == "died":
        raise ray_node.RayError(value)


def _run_worker(place: argparse.Namespace, node: ray_node.Node) -> None:
    node.import_ray()
    link = _call_head(place)
    if link is None:
        return
    head_has_ended = threading.Event()

    def follow_head() -> None:
        while cluster := _receive(link):
            _events.put(("cluster", cluster))
        head_has_ended.set()

    threading.Thread(target=follow_head, daemon=True).start()
    kind, cluster = _events.get()
    if kind != "cluster":
        return
    try:
        node.start_worker(cluster["directory"], cluster["variables"])
        _send(link, "joined")
        _await_stop()
    except ray_node.RayError:
        if not head_has_ended.is_set():  # Otherwise the fault is not this node's.
            raise
    head_has_ended.wait()
