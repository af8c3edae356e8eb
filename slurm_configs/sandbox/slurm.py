"""Slurm's configuration for a sandbox, and the commands that start its daemons."""

import re
import subprocess

from .config import BUILD, HEAD, STATE, Config, Plugin, SandboxError
from .namespaces import SYSTEM_PATH

CONF = "/etc/slurm/slurm.conf"
PLUGSTACK = "/etc/slurm/plugstack.conf"
PLUGINS = f"{STATE}/plugins"
LOGS = f"{STATE}/log"

SETTINGS = {
    "ClusterName": "sandbox",
    "SlurmUser": "root",
    "AuthType": "auth/munge",
    "MailProg": "/bin/true",
    "MpiDefault": "none",
    "StateSaveLocation": f"{STATE}/slurmctld",
    "SlurmctldPidFile": f"{STATE}/slurmctld.pid",
    "SlurmctldLogFile": f"{LOGS}/slurmctld.log",
    "SlurmdSpoolDir": f"{STATE}/slurmd-%n",
    "SlurmdPidFile": f"{STATE}/slurmd-%n.pid",
    "SlurmdLogFile": f"{LOGS}/slurmd-%n.log",
    # Nodes claim CPUs that do not exist, so nothing can bind tasks or use the machine's cgroups.
    "SlurmdParameters": "config_overrides",
    "TaskPlugin": "task/none",
    "ProctrackType": "proctrack/linuxproc",
    "GresTypes": "gpu",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_Core",
    "ReturnToService": "2",
    # Only the backfill scheduler starts heterogeneous jobs.
    "SchedulerType": "sched/backfill",
    "SchedulerParameters": "batch_sched_delay=0,sched_interval=1,sched_min_interval=0,"
    "bf_interval=1",
    "KillWait": "2",
}


def installed_version() -> tuple[int, int]:
    """The release of the Slurm that a sandbox would run, such as (22, 5)."""
    try:
        text = subprocess.check_output(["slurmd", "-V"], env={"PATH": SYSTEM_PATH}, text=True)
    except FileNotFoundError:
        raise SandboxError("slurmd is not installed; `./dev sandbox` installs it") from None
    match = re.search(r"(\d+)\.(\d+)", text)
    if not match:
        raise SandboxError(f"`slurmd -V` printed no version: {text!r}")
    return int(match[1]), int(match[2])


def files(config: Config) -> dict[str, str]:
    """Each configuration file but plugstack.conf, by its path."""
    gres = [
        f"NodeName={node} Name=gpu Type=a100 File={STATE}/gpus/nvidia[0-{count - 1}]\n"
        for node, count in zip(config.nodes, config.gpus, strict=True)
        if count > 0
    ]
    # 22.05 cannot disable cgroups, but its v1 plugin touches nothing until it is used.
    cgroups = "disabled" if installed_version() >= (24, 11) else "cgroup/v1"
    return {
        CONF: _slurm_conf(config),
        "/etc/slurm/gres.conf": "".join(gres),
        "/etc/slurm/cgroup.conf": f"CgroupPlugin={cgroups}\n",
        **{f"/etc/slurm/{name}": text for name, text in config.slurm_files.items()},
    }


def plugstack_line(plugin: Plugin) -> str:
    need = "required" if plugin.required else "optional"
    return f"{need} {PLUGINS}/{plugin.path.name} dlrun={BUILD}/dlrun {plugin.args}\n"


def preparation(config: Config) -> str:
    """A script that makes the daemons' directories and the GPUs' files, and starts munged."""
    return f"""
set -e
mkdir -p {LOGS} {PLUGINS} {STATE}/slurmctld {STATE}/gpus /run/munge
for node in {" ".join(config.nodes)}; do mkdir {STATE}/slurmd-$node; done
for ((i = 0; i < {max(config.gpus)}; i++)); do mknod {STATE}/gpus/nvidia$i c 195 $i; done
(umask 077; head -c 128 /dev/urandom > {STATE}/munge.key)
munged --force --key-file={STATE}/munge.key --seed-file={STATE}/munge.seed \\
    --log-file={LOGS}/munged.log
"""


def daemon(host: str) -> str:
    """The command that runs `host`'s daemon in the foreground."""
    name = "slurmctld" if host == HEAD else f"slurmd -N {host}"
    return f"exec {name} -D 2> {LOGS}/{host}.stderr"


def _slurm_conf(config: Config) -> str:
    replaced = {line.partition("=")[0].strip().lower() for line in config.slurm_conf}
    lines = [f"SlurmctldHost={HEAD}({config.address(HEAD)})"]
    lines += [f"{key}={value}" for key, value in SETTINGS.items() if key.lower() not in replaced]
    for node, count in zip(config.nodes, config.gpus, strict=True):
        line = f"NodeName={node} Sockets=1 CoresPerSocket={config.cpus} ThreadsPerCore=1"
        line += " RealMemory=65536"
        if count > 0:
            line += f" Gres=gpu:a100:{count}"
        if node in config.unresolvable:
            line += f" NodeAddr={config.address(node)}"
        lines.append(line)
    lines.append("PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP")
    return "\n".join([*lines, *config.slurm_conf, ""])
