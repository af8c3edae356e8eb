"""The faults of the campaign. Each strikes a running job, and says what dlrun must make of it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from outages import cut_link, kill_node
from processes import wait_until
from puppets import FRONT_ENDS, PATIENCE


@dataclass(frozen=True)
class Blame:
    """The cause as summary.json must give it, and words that must be on the screen."""

    kind: str
    host: str
    rank: int | None
    exit_code: int
    words: str
    lost_host: str | None = None


@dataclass(frozen=True)
class Fault:
    strike: Callable
    """Takes the job, the victim, the other ranks and a Random. Gives None if the job goes on."""
    costs_restart: bool = False
    costs_node: bool = False
    front_ends: tuple[str, ...] = tuple(FRONT_ENDS)


def _upset(job, ranks, random):
    """Each notices that a peer has gone, or waits for it in silence, or has yet to find out."""
    for rank in ranks:
        job.order(rank, random.choice(["lose_a_peer", "wait_for_peers", ":"]))


def _death(command, exit_code):
    def strike(job, victim, others, random):
        # The culprit is not always the first to be heard of.
        early = random.sample(others, random.randrange(len(others)))
        for rank in early:
            job.order(rank, "lose_a_peer")
        time.sleep(random.uniform(0, 0.2))
        job.order(victim, command)
        _upset(job, others, random)
        words = f"rank {victim.number} on {victim.host}"
        return Blame("rank_failed", victim.host, victim.number, exit_code, words)

    return Fault(strike, costs_restart=True)


def _hang(command, state):
    def strike(job, victim, others, _random):
        job.order(victim, command)
        for rank in others:
            job.order(rank, "wait_for_peers")
        words = f"rank {victim.number} on {victim.host} {state}"
        return Blame("hang", victim.host, victim.number, 124, words)

    return Fault(strike, costs_restart=True)


def _loss(*outages):
    def strike(job, victim, others, random):
        for outage in outages:
            outage(job, victim)
        _upset(job, [rank for rank in others if rank.host != victim.host], random)
        return Blame("node_lost", victim.host, None, 125, f"lost {victim.host}", victim.host)

    return Fault(strike, costs_node=True)


def _kill_agent(job, victim):
    job.cluster.run(f"kill -KILL {victim.agent_pid}", check=True)


def _kill_agents_parent(job, victim):
    job.cluster.run(f"kill -KILL {job.status(victim.agent_pid)[1]}", check=True)


def _kill_node(job, victim):
    kill_node(job.cluster, victim.host)


def _cut_link(job, victim):
    cut_link(job.cluster, victim.host)


def _kill_slurmd(job, victim, _others, _random):
    """A step does not need slurmd, so the ranks go on, also once Slurm has given the node up."""
    job.cluster.daemons[victim.host].kill()
    down = f"until sinfo --noheader --nodes={victim.host} -o%T | grep -q down; do sleep 0.5; done"
    job.cluster.run(down, timeout=PATIENCE, check=True)
    time.sleep(1)


def _lose_node_during_restart(job, victim, others, _random):
    """A rank fails, and while dlrun is stopping the others, the victim's node goes."""
    first = next(rank for rank in others if rank.host != victim.host)
    stage = job.cluster.outside(f"ranks/stage.{victim.attempt}")
    note = f"> ranks/{stage.name}"
    job.order(victim, f"trap 'echo stopping {note}' TERM; echo stubborn {note}")
    wait_until(stage.exists, "the victim to ignore SIGTERM", PATIENCE)
    job.order(first, "exit 7")
    wait_until(lambda: "stopping" in stage.read_text(), "the restart to begin", PATIENCE)
    _kill_node(job, victim)
    return Blame("rank_failed", first.host, first.number, 7, f"lost {victim.host}", victim.host)


FAULTS = {
    "exit": _death("echo 'ValueError: bad batch' >&2; exit 3", 3),
    "segfault": _death("kill -SEGV $$", 139),
    "kill": _death("kill -KILL $$", 137),
    "sigstop": _hang("kill -STOP $$", "is stopped"),
    "sleep": _hang(
        "echo 'import time; time.sleep(600)' > nap.py; exec python3 nap.py", "is at nap.py:1"
    ),
    "agent killed": _loss(_kill_agent),
    "agent's parent killed": _loss(_kill_agents_parent),
    "node killed": _loss(_kill_node),
    "link cut": _loss(_cut_link),
    "power cut": _loss(_cut_link, _kill_node),
    "slurmd killed": Fault(_kill_slurmd, front_ends=("srun",)),
    "during a restart": Fault(_lose_node_during_restart, costs_restart=True, costs_node=True),
}
