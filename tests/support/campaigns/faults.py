"""The faults of the campaign. Each strikes a running job, and says what dlrun must make of it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from outages import cut_link, kill_node, mend_link
from processes import wait_until
from sandbox import HEAD
from scripted_job import FRONT_ENDS, TIMEOUT


@dataclass(frozen=True)
class Blame:
    """The cause as summary.json must give it, and words that must be on the screen."""

    kind: str
    host: str | None
    rank: int | None
    exit_code: int
    words: str
    lost_host: str | None = None


class Unsettled:
    """The job goes on with all its nodes, in this attempt or in later ones that cost nothing."""


@dataclass(frozen=True)
class Fault:
    strike: Callable
    """Takes the job, the victim, the other ranks and a Random. Gives None if the job goes on."""
    costs_restart: bool = False
    costs_node: bool = False
    front_ends: tuple[str, ...] = tuple(FRONT_ENDS)
    spares_coordinator_under: tuple[str, ...] = ()
    aims_at_coordinator: bool = False


def _upset(job, ranks, random):
    """Each notices that a peer has gone, or waits for it in silence, or has yet to find out."""
    for rank in ranks:
        job.order(rank, random.choice(["lose_a_peer", "wait_for_peers", "carry_on"]))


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


def _loss(*outages, **traits):
    def strike(job, victim, others, random):
        for outage in outages:
            outage(job, victim)
        _upset(job, [rank for rank in others if rank.host != victim.host], random)
        # The coordinator cannot tell whose link it is if its only other host falls silent.
        coordinator = min([victim, *others], key=lambda rank: rank.number).host
        is_only_other = {rank.host for rank in others} == {coordinator, victim.host}
        if _cut_link in outages and job.front_end in ("elastic", "etcd") and is_only_other:
            words = f"{coordinator} had no contact with {victim.host}"
            return Blame("node_lost", None, None, 125, words, victim.host)
        return Blame("node_lost", victim.host, None, 125, f"lost {victim.host}", victim.host)

    # Without etcd, nodes that were started one by one cannot do without the one where they met.
    return Fault(strike, costs_node=True, spares_coordinator_under=("elastic",), **traits)


def _kill_agent(job, victim):
    job.cluster.run(f"kill -KILL {job.dlrun_above(victim.pid)[0]}", check=True)


def _kill_agents_parent(job, victim):
    job.cluster.run(f"kill -KILL {job.dlrun_above(victim.pid)[1]}", check=True)


def _kill_node(job, victim):
    kill_node(job.cluster, victim.host)


def _cut_link(job, victim):
    cut_link(job.cluster, victim.host)


def _cut_link_for_a_while(job, victim, _others, random):
    """It returns about when its node or the coordinator acts. The ranks run on or all restart."""
    cut_link(job.cluster, victim.host)
    time.sleep(random.uniform(2, 13))
    mend_link(job.cluster, victim.host)
    return Unsettled()


def _cut_coordinators_link(job, _victim, _others, _random):
    cut_link(job.cluster, HEAD)
    time.sleep(14)  # Longer than it takes to replace a node.
    mend_link(job.cluster, HEAD)
    time.sleep(3)


def _kill_slurmd(job, victim, _others, _random):
    """A step does not need slurmd, so the ranks go on, also once Slurm has given the node up."""
    job.cluster.daemons[victim.host].kill()
    down = f"until sinfo --noheader --nodes={victim.host} -o%T | grep -q down; do sleep 0.5; done"
    job.cluster.run(down, timeout=TIMEOUT, check=True)
    time.sleep(1)


def _restart_etcd(job, _victim, _others, _random):
    """The ranks go on, also beyond the time for which a coordinator does without etcd."""
    job.etcd.stop()
    time.sleep(1.5)  # Longer than the pause between two renewals.
    job.etcd.start()
    time.sleep(10)


def _lose_node_during_restart(job, victim, others, _random):
    """A rank fails, and while dlrun is stopping the others, the victim's node goes."""
    first = next(rank for rank in others if rank.host != victim.host)
    stage = job.cluster.outside(f"ranks/{victim.attempt}.{victim.number}.stage")
    job.order(victim, "outstay_sigterm")
    wait_until(stage.exists, "the victim to ignore SIGTERM", TIMEOUT)
    job.order(first, "fail")
    wait_until(lambda: "stopping" in stage.read_text(), "the restart to begin", TIMEOUT)
    _kill_node(job, victim)
    return Blame("rank_failed", first.host, first.number, 3, f"lost {victim.host}", victim.host)


FAULTS = {
    "exit": _death("fail", 3),
    "segfault": _death("segfault", 139),
    "kill": _death("be_killed", 137),
    "sigstop": _hang("be_stopped", "is stopped"),
    "sleep": _hang("sleep", "is at scripted_rank.py:"),
    "agent killed": _loss(_kill_agent),
    "agent's parent killed": _loss(_kill_agents_parent),
    "node killed": _loss(_kill_node),
    "link cut": _loss(_cut_link),
    "link comes back": Fault(_cut_link_for_a_while, spares_coordinator_under=("elastic", "etcd")),
    "login host cut": Fault(_cut_coordinators_link, front_ends=("srun", "ssh")),
    "power cut": _loss(_cut_link, _kill_node),
    "slurmd killed": Fault(_kill_slurmd, front_ends=("srun",)),
    "etcd restarted": Fault(_restart_etcd, front_ends=("etcd",)),
    "coordinator killed": _loss(_kill_node, front_ends=("etcd",), aims_at_coordinator=True),
    "during a restart": Fault(
        _lose_node_during_restart,
        costs_restart=True,
        costs_node=True,
        # What it knew of the rank's failure would go with it.
        spares_coordinator_under=("elastic", "etcd"),
    ),
}
