"""A job of cheap ranks that do as they are told, under each way of starting one."""

import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass

from etcd import Etcd
from processes import wait_until
from sandbox import CHECKOUT, HEAD, HOME
from sshd import start_sshd

TIMEOUT = 90
"""Seconds within which a job must have recovered or ended, even on a busy machine."""

FEWEST_NODES = 2
RANKS_PER_NODE = 2

PROGRAM = f"python3 {CHECKOUT}/tests/support/campaigns/scripted_rank.py"


@dataclass(frozen=True)
class Rank:
    attempt: int
    world_size: int
    number: int
    host: str
    pid: int


def _srun(cluster, options):
    nodes = len(cluster.config.nodes)
    flags = [f"--dl-{option}" for option in (*options, f"spares={nodes - FEWEST_NODES}")]
    request = f"-N{nodes} --gpus-per-node={RANKS_PER_NODE}"
    return {HEAD: f"srun --dl-framework=torch {request} {' '.join(flags)}"}


def _dlrun(options):
    flags = " ".join(f"--{option}" for option in options)
    return f"dlrun --no-python --nproc-per-node={RANKS_PER_NODE} {flags}"


def _ssh(cluster, options):
    start_sshd(cluster)
    nodes = cluster.config.nodes
    hosts = [f"hosts={','.join(nodes)}", f"spares={len(nodes) - FEWEST_NODES}"]
    return {HEAD: _dlrun([*options, *hosts])}


def _node_by_node(cluster, options, meeting=("rdzv-backend=c10d", "rdzv-endpoint=n1")):
    nodes = cluster.config.nodes
    elastic = [f"nnodes={FEWEST_NODES}:{len(nodes)}", "rdzv-id=job", "rdzv-conf=join_timeout=15"]
    return dict.fromkeys(nodes, _dlrun([*options, *meeting, *elastic]))


def _through_etcd(cluster, options):
    return _node_by_node(cluster, options, ("rdzv-backend=etcd", f"rdzv-endpoint={HEAD}"))


FRONT_ENDS = {"srun": _srun, "ssh": _ssh, "elastic": _node_by_node, "etcd": _through_etcd}
"""Each gives the commands to type, by host. Nodes beyond the fewest may be lost."""


class ScriptedJob:
    def __init__(self, cluster, front_end, max_restarts, further_options=()):
        self.front_end = front_end
        self.cluster = cluster
        self.free_attempts = set()
        """Those that a link which came back has ended."""
        self.began = time.monotonic()
        self.etcd = Etcd(cluster)
        if front_end == "etcd":
            self.etcd.start()
        cluster.write("ranks/started", "")
        options = [f"max-restarts={max_restarts}", f"log-dir={HOME}/logs"]
        options += ["hang-timeout=2", "grace=20", "node-timeout=25", "bind=none", *further_options]
        self.commands = {
            host: cluster.spawn(f"exec {line} {PROGRAM} >> {host}.screen 2>&1", host)
            for host, line in FRONT_ENDS[front_end](cluster, options).items()
        }

    def started(self):
        """The ranks of all attempts so far."""
        lines = self.cluster.outside("ranks/started").read_text().splitlines()
        fields = [line.split() for line in lines]
        return [Rank(*(int(word) if word.isdigit() else word for word in each)) for each in fields]

    def await_world(self, after=-1):
        """The ranks of the latest attempt, once it is later than `after` and all are up."""

        def world():
            assert not self.has_ended(), "the job ended where it should have gone on"
            ranks = self.started()
            latest = max((rank.attempt for rank in ranks), default=after)
            ranks = [rank for rank in ranks if rank.attempt == latest]
            is_up = latest > after and len(ranks) == ranks[0].world_size
            return is_up and sorted(ranks, key=lambda rank: rank.number)

        return wait_until(world, f"an attempt after {after}", TIMEOUT)

    def await_steady_world(self, size):
        """A world of this size that has lasted for longer than dlrun takes to act on a link."""
        while True:
            world = self.await_world()
            time.sleep(6)
            if len(world) == size and all(self.status(rank.pid) for rank in world):
                return world
            assert time.monotonic() < self.began + 4 * TIMEOUT, f"no steady world of {size} ranks"

    def order(self, rank, command):
        """Has the rank call a function of scripted_rank.py, unless dlrun has ended it already."""
        orders = self.cluster.outside(f"ranks/{rank.attempt}.{rank.number}.orders")
        with suppress(OSError):
            pipe = os.open(orders, os.O_WRONLY | os.O_NONBLOCK)
            with open(pipe, "w") as stream:
                print(command, file=stream)

    def status(self, pid):
        """The fields of /proc/PID/stat from the state on. None for a process that has ended."""
        with suppress(OSError):
            fields = self.cluster.outside(f"/proc/{pid}/stat").read_text().rpartition(")")[2]
            return None if fields.split()[0] == "Z" else fields.split()
        return None

    def dlrun_above(self, pid):
        """The two processes of dlrun that a rank descends from: the agent, and its parent."""
        ancestors = []
        while (pid := int(self.status(pid)[1])) > 1:
            if self.cluster.outside(f"/proc/{pid}/comm").read_text() == "dlrun\n":
                ancestors.append(pid)
        return ancestors[-2:]

    def has_ended(self):
        return all(command.poll() is not None for command in self.commands.values())

    def screen(self, host):
        return self.cluster.outside(f"{host}.screen").read_text()

    def screens(self):
        return "".join(f"--- {host}\n{self.screen(host)}" for host in self.commands)

    def summary(self):
        [path] = self.cluster.outside("logs").glob("*/summary.json")
        return json.loads(path.read_text())
