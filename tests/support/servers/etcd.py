"""A real etcd on a sandbox's head host, and cuts of the links between its hosts."""

import base64
import json
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from certificates import DIRECTORY as PKI
from certificates import make_certificates
from processes import wait_until
from sandbox import HEAD

_POST = """
import http.client, json, ssl, sys
port, method, pki, password = sys.argv[1:]
connection = http.client.HTTPConnection("127.0.0.1", int(port), timeout=5)
if pki:
    context = ssl.create_default_context(cafile=pki + "/ca.pem")
    context.load_cert_chain(pki + "/client.pem", pki + "/client.key")
    connection = http.client.HTTPSConnection("127.0.0.1", int(port), timeout=5, context=context)
def post(method, body, headers):
    connection.request("POST", "/v3/" + method, body, headers)
    return connection.getresponse().read().decode()
headers = {}
if password:
    login = post("auth/authenticate", json.dumps({"name": "root", "password": password}), {})
    headers["Authorization"] = json.loads(login)["token"]
print(post(method, sys.stdin.read(), headers))
"""

ROOT_PASSWORD = "root's own"


def _encode(text):
    return base64.b64encode(text.encode()).decode()


def etcd_program(release):
    """That of "debian", or a "current" one."""
    if release == "debian":
        return "etcd"
    script = Path(__file__).resolve().parents[3] / ".ci/current-etcd"
    return subprocess.check_output([script], text=True).strip()


class Etcd:
    """Listens at head:PORT while it is entered. Its data outlasts stop() and start().

    With `tls` it asks for a client certificate. Its peers' port is the next one.
    """

    def __init__(self, cluster, program="etcd", port=2379, tls=False, flags=()):
        self._cluster, self._port, self._tls = cluster, port, tls
        self._data = f"/run/etcd-sandbox-{port}"
        self._server = None
        self._password = ""
        self.address = f"{HEAD}:{port}"
        scheme, peer = "https" if tls else "http", f"http://127.0.0.1:{port + 1}"
        self._command = [
            *(program, f"--name={port}", f"--data-dir={self._data}", "--bcrypt-cost=4"),
            *("--heartbeat-interval=20", "--election-timeout=100"),
            f"--listen-client-urls={scheme}://0.0.0.0:{port}",
            f"--advertise-client-urls={scheme}://{self.address}",
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            f"--initial-cluster={port}={peer}",
            *flags,
        ]
        if tls:
            make_certificates(cluster)
            self._command += [f"--cert-file={PKI}/server.pem", f"--key-file={PKI}/server.key"]
            self._command += [f"--trusted-ca-file={PKI}/ca.pem", "--client-cert-auth"]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.remove()

    def remove(self):
        self.stop()
        self._cluster.run(["rm", "-rf", self._data], root=True, check=True)

    def start(self):
        self.spawn()
        self.await_answer()

    def spawn(self):
        quiet = subprocess.DEVNULL
        self._server = self._cluster.spawn(
            self._command, root=True, cwd="/", stdout=quiet, stderr=quiet
        )

    def await_answer(self):
        wait_until(lambda: "header" in self._post("kv/range", key=_encode("/")), "etcd to answer")

    def stop(self):
        """As in a crash."""
        if self._server:
            os.killpg(self._server.pid, signal.SIGKILL)
            self._server.wait()
            self._server = None
            listeners = ["ss", "-Hltn", f"sport = {self._port}"]
            wait_until(lambda: not self._cluster.run(listeners).stdout, "etcd's port to close")

    def freeze(self):
        """Its connections stay open, and it answers nothing."""
        os.killpg(self._server.pid, signal.SIGSTOP)

    def thaw(self):
        os.killpg(self._server.pid, signal.SIGCONT)

    def require_login(self, user, password, prefix):
        """The user, in a role of the same name, may read and write below the prefix."""
        after = prefix[:-1] + chr(ord(prefix[-1]) + 1)
        permission = {"permType": "READWRITE", "key": _encode(prefix), "range_end": _encode(after)}
        for name, its_password in (("root", ROOT_PASSWORD), (user, password)):
            self._change("auth/user/add", name=name, password=its_password)
            self._change("auth/role/add", name=name)
            self._change("auth/user/grant", user=name, role=name)
        self._change("auth/role/grant", name=user, perm=permission)
        self._change("auth/enable")
        self._password = ROOT_PASSWORD

    def contents(self):
        """Every key, with its value."""
        answer = self._post("kv/range", key=_encode("\0"), range_end=_encode("\0"))
        return {
            base64.b64decode(entry["key"]).decode(): base64.b64decode(entry["value"]).decode()
            for entry in answer.get("kvs", [])
        }

    def put(self, key, value):
        self._change("kv/put", key=_encode(key), value=_encode(value))

    def _change(self, method, **request):
        answer = self._post(method, **request)
        assert "header" in answer, answer

    def _post(self, method, **request):
        words = [str(self._port), method, PKI if self._tls else "", self._password]
        command = ["/usr/bin/python3", "-c", _POST, *words]
        return json.loads(self._cluster.run(command, input=json.dumps(request)).stdout or "{}")


@contextmanager
def three_members(cluster, program):
    """One etcd cluster, as a list of its members."""
    ports = (2401, 2403, 2405)
    peers = ",".join(f"{port}=http://127.0.0.1:{port + 1}" for port in ports)
    flags = (f"--initial-cluster={peers}", "--heartbeat-interval=50", "--election-timeout=500")
    members = [Etcd(cluster, program, port, flags=flags) for port in ports]
    try:
        for member in members:
            member.spawn()
        for member in members:
            member.await_answer()
        yield members
    finally:
        for member in members:
            member.remove()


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
