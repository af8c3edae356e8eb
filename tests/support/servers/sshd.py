"""Real OpenSSH servers on a sandbox's hosts, which let its user in by key."""

import subprocess

from sandbox import HOME, USER

_STATE = "/run/sshd-sandbox"

_PREPARE = f"""
mkdir -p /run/sshd {_STATE} {HOME}/.ssh
cd {HOME}/.ssh
ssh-keygen -q -t ed25519 -N '' -f {_STATE}/host_key
ssh-keygen -q -t ed25519 -N '' -f id_ed25519
cp id_ed25519.pub {_STATE}/authorized_keys
echo "* $(cat {_STATE}/host_key.pub)" > known_hosts
chown -R {USER}: .
cat > {_STATE}/config <<END
HostKey {_STATE}/host_key
AuthorizedKeysFile {_STATE}/authorized_keys
PidFile none
KexAlgorithms curve25519-sha256
END
"""

_LISTENING = "until ss -Hltn sport = 22 | grep -q .; do sleep 0.01; done"


def start_sshd(cluster, hosts=None):
    """Starts a server on each of `hosts`, by default the nodes. They end with the sandbox."""
    hosts = hosts or cluster.config.nodes
    cluster.run(["sh", "-ec", _PREPARE], root=True, check=True)
    server = ["/usr/sbin/sshd", "-D", "-f", f"{_STATE}/config", "-E", f"{_STATE}/log"]
    quiet = subprocess.DEVNULL
    for host in hosts:
        cluster.spawn(server, host, root=True, cwd="/", stdout=quiet, stderr=quiet)
    for host in hosts:
        cluster.run(_LISTENING, host, timeout=20, check=True)
