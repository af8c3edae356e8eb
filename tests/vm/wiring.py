"""How the guest is wired. QEMU builds it from these values, and tests learn from them what is near.

Every usual shortcut goes wrong here: the first GPUs by PCI address are on the second socket, and
device minors follow neither PCI order nor hwloc's.
"""

from collections.abc import Iterable
from dataclasses import dataclass

SOCKETS = 2
"""Each is a NUMA node with the same number."""
CORES_PER_SOCKET = 4
THREADS_PER_CORE = 2
MIB_PER_SOCKET = 512

CPUS_PER_SOCKET = CORES_PER_SOCKET * THREADS_PER_CORE
ALL_CPUS = frozenset(range(SOCKETS * CPUS_PER_SOCKET))


@dataclass(frozen=True)
class Gpu:
    bus: int
    socket: int
    minor: int

    @property
    def pci(self) -> str:
        return f"0000:{self.bus:02x}:00.0"

    @property
    def uuid(self) -> str:
        return f"GPU-{self.bus:08x}-0000-4000-8000-000000000000"


GPUS = (
    Gpu(bus=0x41, socket=1, minor=3),
    Gpu(bus=0x42, socket=1, minor=0),
    Gpu(bus=0x81, socket=0, minor=2),
    Gpu(bus=0x82, socket=0, minor=1),
)
"""In PCI order, which is how the CUDA runtime numbers GPUs of one model."""


def cpus_of(socket: int) -> frozenset[int]:
    return frozenset(cpu for cpu in ALL_CPUS if cpu // CPUS_PER_SOCKET == socket)


def whole_cores(cpus: Iterable[int]) -> frozenset[int]:
    """`cpus` and their sibling threads."""
    cores = {cpu // THREADS_PER_CORE for cpu in cpus}
    return frozenset(cpu for cpu in ALL_CPUS if cpu // THREADS_PER_CORE in cores)
