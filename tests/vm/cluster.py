"""Slurm in the guest: the sandbox's settings, but with real binding and real cgroups.

The one machine is two nodes, so that two kinds of site need one boot. Each is alone in a
partition of its name.
"""

import re
from pathlib import Path

from sandbox import BUILD, HEAD, HOME, USER, Config, Plugin, slurm

from . import wiring
from .guest import Guest, GuestError
from .machine import HOST

CONFINED = "n1"
"""The default node, whose cgroups hold a step to its cores and devices."""
AFFINITY_ONLY = "n2"
"""Sets each task's affinity, and nothing keeps a task from changing it."""

_SITE = Path(__file__).resolve().parents[2] / "slurm_configs/site"
_PLUGIN = Plugin(Path(BUILD, "spank_dl.so"))
_CONFS = {CONFINED: slurm.CONF, AFFINITY_ONLY: "/etc/slurm/affinity-only.conf"}
_PLUGINS = {
    CONFINED: dict(re.findall(r"^(\w+)=(.*)", (_SITE / "slurm-cgroup.conf").read_text(), re.M)),
    AFFINITY_ONLY: {"ProctrackType": "proctrack/linuxproc", "TaskPlugin": "task/affinity"},
}


def files() -> dict[str, str]:
    """Each configuration file, by its path."""
    return {
        **{path: _slurm_conf(node) for node, path in _CONFS.items()},
        slurm.PLUGSTACK: slurm.plugstack_line(_PLUGIN),
        "/etc/slurm/gres.conf": f"Name=gpu File=/dev/nvidia[0-{len(wiring.GPUS) - 1}]\n",
        "/etc/slurm/cgroup.conf": (_SITE / "cgroup.conf").read_text() + "IgnoreSystemd=yes\n",
    }


def start(guest: Guest) -> None:
    """Start the daemons, and return when both nodes take jobs."""
    lines = [
        slurm.preparation(Config(gpus=[0] * len(_CONFS))),
        f"chown {USER}: {HOME}",
        f"cp {_PLUGIN.path} {slurm.PLUGINS}",
        f"{slurm.daemon(HEAD)} &",
        # slurmd backs off if it finds no controller.
        'until [ "$(ss --no-header --listening --tcp)" ]; do sleep 0.2; done',
        *(f"SLURM_CONF={path} {slurm.daemon(node)} &" for node, path in _CONFS.items()),
        'until [ "$(sinfo --noheader --format=%T)" = idle ]; do sleep 0.5; done',
    ]
    try:
        guest.run("\n".join(lines), root=True, check=True)
    except GuestError as error:
        logs = guest.run(f"tail -n 20 {slurm.LOGS}/*", root=True).stdout
        raise GuestError(f"Slurm did not start: {error}\n{logs}") from None


def _slurm_conf(reader: str) -> str:
    settings = {
        **slurm.SETTINGS,
        **_PLUGINS[reader],
        "SlurmctldHost": HOST,
        "DebugFlags": "NO_CONF_HASH",
        "MessageTimeout": "60",  # Emulation on a busy machine is slow.
    }
    del settings["SlurmdParameters"]  # Here slurmd must find the CPUs that its node claims.
    lines = [f"{key}={value}" for key, value in settings.items()]
    for port, node in enumerate(_CONFS, start=6818):
        lines += [
            f"NodeName={node} NodeHostname={HOST} Port={port} Gres=gpu:{len(wiring.GPUS)}"
            f" Sockets={wiring.SOCKETS} CoresPerSocket={wiring.CORES_PER_SOCKET}"
            f" ThreadsPerCore={wiring.THREADS_PER_CORE}",
            f"PartitionName={node} Nodes={node} Default={'YES' if node == CONFINED else 'NO'}",
        ]
    return "\n".join([*lines, ""])
