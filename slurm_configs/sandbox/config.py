"""What a sandbox is asked to be, and the names and paths that every sandbox has."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

HEAD = "head"
USER = "researcher"
UID = 42424

# Paths as seen from inside. They are the same on every host.
HOME = f"/home/{USER}"
STATE = "/run/sandbox"
SHARES = "/run/share"
CHECKOUT = f"{SHARES}/src"
BUILD = f"{SHARES}/build"

# Interface name to /24 prefix; both are reserved for documentation (RFC 5737).
NETWORKS = {"eth0": "192.0.2", "fast0": "198.51.100"}
MAX_NODES = 253
MAX_GPUS = 64


class SandboxError(Exception):
    """The sandbox cannot be made or used as asked."""


@dataclass(frozen=True)
class Plugin:
    """One line of plugstack.conf."""

    path: Path
    required: bool = False
    args: str = ""


@dataclass(frozen=True)
class Config:
    """A head node, and the compute nodes n1, n2, ..."""

    gpus: Sequence[int] = (8, 8, 8, 8)
    """One entry per node: how many stand-in GPUs it has."""
    cpus: int = 16
    """How many CPUs each node claims, whatever the machine has."""
    slurm: bool = True
    """False gives the hosts and their networks, and starts no daemon."""
    plugin: Plugin | None = None
    slurm_conf: Sequence[str] = ()
    """Further lines of slurm.conf. One that sets a key of the sandbox's own replaces it."""
    slurm_files: Mapping[str, str] = field(default_factory=dict)
    """Further files beside slurm.conf, such as topology.conf, with their text."""
    unresolvable: Collection[str] = ()
    """Nodes that are in no hosts file, which Slurm reaches through NodeAddr."""
    loopback_names: Collection[str] = ()
    """Hosts that resolve their own name to 127.0.1.1, as Debian's installer arranges."""
    shares: Mapping[str, Path] = field(default_factory=dict)
    """Directories of the machine, each shown read-only at SHARES/name."""
    path: Sequence[str] = ()
    """Directories, as seen from inside, to put first on PATH."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.gpus) <= MAX_NODES:
            raise SandboxError(f"the number of nodes must be 1 to {MAX_NODES}")
        for count in self.gpus:
            if not 0 <= count <= MAX_GPUS:
                raise SandboxError(f"a node cannot have {count} GPUs; give 0 to {MAX_GPUS}")
        for host in (*self.unresolvable, *self.loopback_names):
            self.check_host(host)
        for name, directory in self.shares.items():
            if not name.isidentifier():
                raise SandboxError(f"cannot name a share '{name}'; use letters, digits and _")
            if not directory.is_dir():
                raise SandboxError(f"cannot share {directory}: not a directory")

    @property
    def nodes(self) -> list[str]:
        return [f"n{index + 1}" for index in range(len(self.gpus))]

    @property
    def hosts(self) -> list[str]:
        return [HEAD, *self.nodes]

    def check_host(self, host: str) -> None:
        if host not in self.hosts:
            raise SandboxError(f"no host '{host}'; the hosts are {', '.join(self.hosts)}")

    def address(self, host: str, interface: str = "eth0") -> str:
        """Node nK has host number K on each network, and the head has 254."""
        self.check_host(host)
        number = MAX_NODES + 1 if host == HEAD else self.hosts.index(host)
        return f"{NETWORKS[interface]}.{number}"
