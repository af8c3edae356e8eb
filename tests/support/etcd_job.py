"""A job that meets through etcd, with ranks that run until told and notice a second world."""

import json
import os
import signal
from contextlib import suppress

from processes import finish, wait_until

SECRET = "open sesame"
TTL = 5

# A rank holds a shared lock for as long as it lives. Those of a later attempt, which take turns,
# can lock the files of all earlier ones only if none of their ranks is left.
RANK = """
exec 9>>lock.$MASTER_ADDR.$MASTER_PORT; flock -s 9
for lock in lock.*; do
    [ $lock = lock.$MASTER_ADDR.$MASTER_PORT ] && continue
    flock turn flock -n $lock true || echo $lock >>two_worlds
done
echo $(hostname) $RANK/$WORLD_SIZE $TORCHELASTIC_RESTART_COUNT >>started
until [ -e done ]; do sleep 0.2; done
"""


class Job:
    """Every node gets the `endpoint`, the `conf` and the `env`."""

    def __init__(self, hosts, etcd, name, endpoint="head", conf="", env=None):
        self.hosts, self.etcd, self.name = hosts, etcd, name
        self.endpoint, self.conf, self.env = endpoint, conf, env or {}
        self.nodes = {}
        hosts.run(["mkdir", name], check=True)
        self.directory = hosts.outside(name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in list(self.nodes):
            with suppress(ProcessLookupError):
                self.kill(host)

    def start(self, host, *flags, conf="", secret=SECRET):
        conf = ",".join(filter(None, [f"ttl={TTL},join_timeout=40", self.conf, conf]))
        words = [
            *("dlrun", "--rdzv-backend=etcd", f"--rdzv-endpoint={self.endpoint}"),
            *(f"--rdzv-id={self.name}", f"--rdzv-conf={conf}", *flags),
        ]
        script = ["sh", "-c", f"cd {self.name}; {RANK}"]
        env = {"DLRUN_SECRET": secret, **self.env}
        self.nodes[host] = self.hosts.spawn([*words, *script], host, env=env)

    def start_all(self, count, *flags, seats=None, conf=""):
        """With the coordinator on n1. Returns once the ranks run."""
        self.start("n1", *flags, conf=conf)
        wait_until(lambda: self.stored("coordinator"), "n1 to be elected")
        for number in range(2, count + 1):
            self.start(f"n{number}", *flags, conf=conf)
        self.await_ranks(seats or count)

    def stored(self, key):
        return json.loads(self.etcd.contents().get(f"/dlrun/{self.name}/{key}", "{}"))

    def await_ranks(self, count):
        """The hosts, and the set of world sizes and restart counts, of the next ranks to start."""
        started = self.directory / "started"
        wait_until(lambda: started.exists() and started.read_text().count("\n") >= count, "ranks")
        lines = [line.split() for line in started.read_text().splitlines()]
        started.unlink()
        worlds = {(int(place.split("/")[1]), int(restarts)) for _, place, restarts in lines}
        return sorted(host for host, _, _ in lines), worlds

    def kill(self, host):
        node = self.nodes.pop(host)
        os.killpg(node.pid, signal.SIGKILL)
        node.communicate()

    def signal(self, host, number):
        """To the front alone, and not to what entered the sandbox for it."""
        pid = self.nodes[host].pid
        while open_proc(pid, "comm") != "dlrun":
            pid = int(open_proc(pid, f"task/{pid}/children"))
        os.kill(pid, number)

    def complete(self):
        """Lets the ranks succeed, and returns all that the nodes said."""
        (self.directory / "done").touch()
        results = [finish(self.nodes.pop(host)) for host in list(self.nodes)]
        assert {status for status, _, _ in results} == {0}, results
        assert not (self.directory / "two_worlds").exists()
        return "".join(stderr for _, _, stderr in results)


def open_proc(pid, name):
    with open(f"/proc/{pid}/{name}") as file:
        return file.read().strip()
