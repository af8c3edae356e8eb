"""Takes a sandbox's node out, in the ways that real ones go."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from sandbox.config import NETWORKS

_DROP = """
table inet cut {{
    chain input {{ type filter hook input priority 0; iifname != "lo" {match} drop; }}
    chain output {{
        type filter hook postrouting priority 0; oifname != "lo" {own} {match} drop;
    }}
}}
"""


def cut_link(cluster, host, percent=100):
    """Its packets vanish, and nobody is told. The rules live in the host's own namespace."""
    match = "" if percent == 100 else f"numgen random mod 100 < {percent}"
    # The head also bridges the nodes' packets, which must pass.
    addresses = ", ".join(cluster.config.address(host, network) for network in NETWORKS)
    rules = _DROP.format(match=match, own=f"ip saddr {{ {addresses} }}")
    cluster.run("nft --file -", host, input=rules, root=True, check=True)


def mend_link(cluster, host):
    cluster.run("nft delete table inet cut", host, root=True, check=True)


def kill_node(cluster, host):
    """Kills all that runs there, daemons too. All stop first, so that none sees another go."""
    pids = _processes_on(cluster, host)
    _signal(pids, signal.SIGSTOP)
    # Children first: the kernel wakes a stopped group with SIGHUP when its parent dies.
    _signal(sorted(pids, key=_depth, reverse=True), signal.SIGKILL)


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _depth(pid):
    with suppress(OSError):
        return 1 + _depth(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return 0


def _processes_on(cluster, host):
    """Their ids outside, but for the idle process that holds the host's namespaces open."""
    holder = cluster.outside("/", host).parent
    network = os.readlink(holder / "ns/net")
    pids = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # It has just ended.
            if process != holder and os.readlink(process / "ns/net") == network:
                pids.append(int(process.name))
    return pids
