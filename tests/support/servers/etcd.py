"""A real etcd on a sandbox's head host, and cuts of the links between its hosts."""

import base64
import json
import os
import signal
import subprocess
from contextlib import contextmanager

from processes import wait_until
from sandbox import HEAD

_DATA = "/run/etcd-sandbox"

_POST = """
import http.client, sys
connection = http.client.HTTPConnection("127.0.0.1", 2379, timeout=5)
connection.request("POST", "/v3/" + sys.argv[1], sys.stdin.read())
print(connection.getresponse().read().decode())
"""


def _encode(text):
    return base64.b64encode(text.encode()).decode()


class Etcd:
    """Listens at head:2379 while it is entered. Its data outlasts stop() and start()."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._server = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._cluster.run(["rm", "-rf", _DATA], root=True, check=True)

    def start(self):
        command = [
            *("etcd", f"--data-dir={_DATA}", "--heartbeat-interval=20", "--election-timeout=100"),
            "--listen-client-urls=http://0.0.0.0:2379",
            f"--advertise-client-urls=http://{HEAD}:2379",
        ]
        quiet = subprocess.DEVNULL
        self._server = self._cluster.spawn(command, root=True, cwd="/", stdout=quiet, stderr=quiet)
        wait_until(lambda: "header" in self._post("kv/range", key=_encode("/")), "etcd to answer")

    def stop(self):
        """As in a crash."""
        if self._server:
            os.killpg(self._server.pid, signal.SIGKILL)
            self._server.wait()
            self._server = None
            listeners = ["ss", "-Hltn", "sport = 2379"]
            wait_until(lambda: not self._cluster.run(listeners).stdout, "etcd's port to close")

    def contents(self):
        """Every key, with its value."""
        answer = self._post("kv/range", key=_encode("\0"), range_end=_encode("\0"))
        return {
            base64.b64decode(entry["key"]).decode(): base64.b64decode(entry["value"]).decode()
            for entry in answer.get("kvs", [])
        }

    def put(self, key, value):
        assert "header" in self._post("kv/put", key=_encode(key), value=_encode(value))

    def _post(self, method, **request):
        command = ["/usr/bin/python3", "-c", _POST, method]
        return json.loads(self._cluster.run(command, input=json.dumps(request)).stdout or "{}")


@contextmanager
def cut_off(cluster, host, match='iifname != "lo"'):
    """Drops in silence what reaches `host` and fits nftables' `match`: by default, everything."""
    rules = f"""table inet cut {{
        chain input {{ type filter hook input priority 0; {match} drop; }}
    }}"""
    cluster.run(["nft", "-f", "-"], host, input=rules, root=True, check=True)
    try:
        yield
    finally:
        cluster.run("nft delete table inet cut", host, root=True, check=True)
