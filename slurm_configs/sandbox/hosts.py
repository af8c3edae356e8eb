"""The hosts' files, user and networks.

/etc is a private copy, and /run, /home and the temporary directories are private and empty, so
programs can use their default paths without meeting the machine's own Slurm, munge or users.
"""

from pathlib import Path
from shlex import quote

from .config import HEAD, HOME, NETWORKS, SHARES, STATE, UID, USER, Config
from .namespaces import Namespaces

_CHECKOUT_OUTSIDE = Path(__file__).resolve().parents[2]

_PRIVATE_ETC = f"""
cp -a /etc {STATE}/etc
mount --bind {STATE}/etc /etc
cd /etc
rm -rf hosts hostname resolv.conf nsswitch.conf slurm munge
touch hosts resolv.conf
printf '%s: files\\n' passwd group shadow hosts services protocols > nsswitch.conf
sed -i -E '/^{USER}:|^[^:]*:[^:]*:{UID}:/d' passwd group shadow
echo '{USER}:x:{UID}:{UID}::{HOME}:/bin/bash' >> passwd
echo '{USER}:x:{UID}:' >> group
echo '{USER}:*:::::::' >> shadow
cd /
mount -t tmpfs -o mode=755 home /home
install -d -o {UID} -g {UID} {HOME}
"""

# The stand-in GPUs' numbers would otherwise select real ones, the same on every node.
_HIDE_REAL_GPUS = "if [ -e /dev/nvidiactl ]; then mount --bind /dev/null /dev/nvidiactl; fi"


def create(namespaces: Namespaces, config: Config) -> None:
    namespaces.add_host(HEAD, _shared_setup(config) + _own_setup(config, HEAD))
    for node in config.nodes:
        namespaces.add_host(node, _own_setup(config, node))
    _connect(namespaces, config)


def _shared_setup(config: Config) -> str:
    """Mounts that every host has. Shares are bound before /home and /tmp are covered."""
    lines = [
        "mount -t proc proc /proc",
        "mount -t tmpfs -o mode=755,nodev run /run",
        f"mkdir {STATE}",
        _HIDE_REAL_GPUS,
    ]
    for name, directory in {"src": _CHECKOUT_OUTSIDE, **config.shares}.items():
        source = quote(str(directory.resolve()))
        lines.append(f"mount --bind -o ro,X-mount.mkdir {source} {SHARES}/{name}")
    return "\n".join(lines) + _PRIVATE_ETC


def _own_setup(config: Config, host: str) -> str:
    # sysfs shows the network devices of whoever mounted it.
    return f"""
hostname {host}
echo {quote(_hosts_file(config, host))} > {STATE}/hosts.{host}
mount --bind {STATE}/hosts.{host} /etc/hosts
mount -t sysfs sysfs /sys
for directory in /tmp /var/tmp /dev/shm; do mount -t tmpfs tmp $directory; done
"""


def _hosts_file(config: Config, reader: str) -> str:
    lines = ["127.0.0.1 localhost"]
    for host in config.hosts:
        if host == reader and host in config.loopback_names:
            lines.append(f"127.0.1.1 {host}")
        elif host not in config.unresolvable:
            lines.append(f"{config.address(host)} {host}")
    return "\n".join(lines)


def _connect(namespaces: Namespaces, config: Config) -> None:
    """Each network is a bridge on the head, which doubles as the head's own interface."""
    wiring = []
    for interface in NETWORKS:
        wiring.append(f"link add {interface} type bridge")
        for node in config.nodes:
            port = f"{node}-{interface}"
            wiring += [
                f"link add {port} type veth peer name {interface} netns {namespaces.pid(node)}",
                f"link set {port} master {interface} addrgenmode none",
                f"link set {port} up",
            ]
    namespaces.configure_network(HEAD, wiring)

    for host in config.hosts:
        commands = ["link set lo up"]
        for interface in NETWORKS:
            commands += [
                f"address add {config.address(host, interface)}/24 dev {interface}",
                f"link set {interface} up",
            ]
        namespaces.configure_network(host, commands)
