"""The guest's hardware, as QEMU's flags, and its first file system."""

import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from sandbox import HOME, USER
from sandbox.config import UID

from . import wiring

HOST = "guest"

_HERE = Path(__file__).resolve().parent

Shares = Mapping[str, Path]
"""Directories of this machine, by the path at which the guest reads them."""


def qemu_command(kernel: Path, initrd: Path, console: Path, shares: Shares) -> list[str]:
    """QEMU's standard input and output are the agent's serial port."""
    return [
        "qemu-system-x86_64",
        *("-accel", "tcg,thread=multi", "-machine", "q35", "-cpu", "Nehalem"),
        *("-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"),
        *("-kernel", str(kernel / "vmlinuz"), "-initrd", str(initrd)),
        *("-append", "console=ttyS0 panic=-1 mitigations=off cryptomgr.notests"),
        *("-serial", f"file:{console}"),
        *("-chardev", "stdio,id=agent,signal=off"),
        *("-device", "virtio-serial-pci,bus=pcie.0", "-device", "virtserialport,chardev=agent"),
        *_share_flags(shares),
        *_socket_flags(),
        *_gpu_flags(),
    ]


def write_initrd(initrd: Path, kernel: Path, shares: Shares, files: Mapping[str, str]) -> None:
    """The root file system: what init.sh needs until /usr is mounted, a small /etc, and `files`."""
    root = initrd.with_suffix(".root")
    for directory in ("/proc", "/sys", "/dev", "/run", "/var", HOME, *shares):
        (root / directory.lstrip("/")).mkdir(parents=True, exist_ok=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "var/run").symlink_to("/run")

    mounts = "".join(f"share{index} {path}\n" for index, path in enumerate(shares))
    for path, text in {"/boot/shares": mounts, **_accounts(), **_gpu_files(), **files}.items():
        file = root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    shutil.copy(_HERE / "init.sh", root / "init")
    shutil.copy(_HERE / "agent.py", root / "boot")
    shutil.copy(kernel / "busybox", root / "boot")
    shutil.copytree(kernel / "modules", root / "boot/modules")
    shutil.copy("/etc/ld.so.cache", root / "etc")
    # Debian reaches Slurm's daemons through these links.
    shutil.copytree("/etc/alternatives", root / "etc/alternatives", symlinks=True)

    with initrd.open("wb") as archive:
        pack = "find . | cpio --create --format=newc --owner=0:0 --quiet"
        subprocess.run(pack, shell=True, cwd=root, stdout=archive, check=True)


def _share_flags(shares: Shares) -> list[str]:
    flags = []
    for index, directory in enumerate(shares.values()):
        tag, path = f"share{index}", str(directory).replace(",", ",,")
        flags += [
            "-fsdev",
            f"local,id={tag},path={path},security_model=none,readonly=on,multidevs=remap",
            *("-device", f"virtio-9p-pci,fsdev={tag},mount_tag={tag},bus=pcie.0"),
        ]
    return flags


def _socket_flags() -> list[str]:
    shape = f"cores={wiring.CORES_PER_SOCKET},threads={wiring.THREADS_PER_CORE}"
    flags = ["-smp", f"sockets={wiring.SOCKETS},{shape}"]
    flags += ["-m", f"{wiring.SOCKETS * wiring.MIB_PER_SOCKET}M"]
    for socket in range(wiring.SOCKETS):
        cpus = wiring.cpus_of(socket)
        flags += [
            *("-object", f"memory-backend-ram,id=ram{socket},size={wiring.MIB_PER_SOCKET}M"),
            *("-numa", f"node,nodeid={socket},cpus={min(cpus)}-{max(cpus)},memdev=ram{socket}"),
        ]
    return flags


def _gpu_flags() -> list[str]:
    """A host bridge per socket. The firmware numbers its root ports' buses upwards from its own."""
    devices = []
    for socket in range(wiring.SOCKETS):
        buses = [gpu.bus for gpu in wiring.GPUS if gpu.socket == socket]
        bridge = f"bridge{socket}"
        devices.append(f"pxb-pcie,id={bridge},bus=pcie.0,bus_nr={buses[0] - 1},numa_node={socket}")
        for bus in buses:
            devices.append(f"pcie-root-port,id=port{bus},bus={bridge},chassis={bus},slot=0")
            devices.append(f"bochs-display,bus=port{bus},romfile=")
    return [word for device in devices for word in ("-device", device)]


def _accounts() -> dict[str, str]:
    return {
        "/etc/hostname": f"{HOST}\n",
        "/etc/hosts": f"127.0.0.1 localhost\n192.0.2.1 {HOST}\n",
        "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        "/etc/passwd": f"root:x:0:0::/:/bin/bash\n{USER}:x:{UID}:{UID}::{HOME}:/bin/bash\n",
        "/etc/group": f"root:x:0:\n{USER}:x:{UID}:\n",
    }


def _gpu_files() -> dict[str, str]:
    """What init.sh mounts over sysfs and /proc/driver."""
    files = {
        "/boot/gpus": "".join(f"{gpu.pci} {gpu.minor}\n" for gpu in wiring.GPUS),
        "/boot/pci/vendor": "0x10de\n",
        "/boot/pci/class": "0x030200\n",
    }
    for gpu in wiring.GPUS:
        files[f"/boot/driver/nvidia/gpus/{gpu.pci}/information"] = (
            "Model: \t\t NVIDIA A100-SXM4-40GB\n"
            f"IRQ:   \t\t {gpu.bus}\n"
            f"GPU UUID: \t {gpu.uuid}\n"
            "Video BIOS: \t 92.00.19.00.10\n"
            "Bus Type: \t PCIe\n"
            "DMA Size: \t 47 bits\n"
            "DMA Mask: \t 0x7fffffffffff\n"
            f"Bus Location: \t {gpu.pci}\n"
            f"Device Minor: \t {gpu.minor}\n"
            "GPU Excluded:\t No\n"
        )
    return files
