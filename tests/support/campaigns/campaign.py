"""Deals faults to jobs by a seed, runs each job on a sandbox of its own, and judges the outcome."""

from dataclasses import dataclass
from itertools import cycle
from random import Random

from faults import FAULTS, Unsettled
from processes import assert_nothing_left, wait_until
from sandbox import USER, Config, Sandbox
from scripted_job import FEWEST_NODES, FRONT_ENDS, RANKS_PER_NODE, TIMEOUT, ScriptedJob

_FAULTS_PER_JOB = 3
_LONGEST_REPORT = 25


@dataclass(frozen=True)
class Plan:
    front_end: str
    faults: list[str]
    is_fatal: bool
    """The job has no restart or no node left for its last fault."""
    seed: int


def deal(count, seed):
    """Plans with at least `count` faults. Each round has every fault under every front end."""
    random = Random(seed)
    hands = {front_end: [] for front_end in FRONT_ENDS}
    while sum(map(len, hands.values())) < count:
        for front_end, hand in hands.items():
            names = [name for name, fault in FAULTS.items() if front_end in fault.front_ends]
            hand += random.sample(names, len(names))
    plans = []
    fatal = cycle([False, True])
    for front_end, hand in hands.items():
        for first in range(0, len(hand), _FAULTS_PER_JOB):
            names = hand[first : first + _FAULTS_PER_JOB]
            last = FAULTS[names[-1]]
            is_fatal = next(fatal) and (last.costs_restart or last.costs_node)
            plans.append(Plan(front_end, names, is_fatal, random.getrandbits(32)))
    return plans


def run(plan, plugin, options=()):
    """Raises unless dlrun does all that it should."""
    survived = [FAULTS[name] for name in plan.faults[: -1 if plan.is_fatal else None]]
    config = Config(
        gpus=[RANKS_PER_NODE] * (FEWEST_NODES + sum(fault.costs_node for fault in survived)),
        slurm=plan.front_end == "srun",
        slurm_conf=["SlurmdTimeout=10"] if "slurmd killed" in plan.faults else [],
        plugin=plugin,
        shares={"build": plugin.path.parent},
    )
    with Sandbox(config) as cluster:
        restarts = sum(fault.costs_restart for fault in survived)
        job = ScriptedJob(cluster, plan.front_end, restarts, options)
        try:
            blames = _strike(job, plan)
            wait_until(job.has_ended, "the job to end", TIMEOUT)
            _check_ending(job, blames, plan.is_fatal)
            # A node that is cut off learns nothing of the end: its agent waits for node-timeout,
            # and its sshd for longer.
            assert_nothing_left(cluster, but=[f"sshd: {USER}@notty"], timeout=45)
            if config.slurm:
                running = "squeue --noheader --states=running"
                wait_until(lambda: not cluster.run(running).stdout, "Slurm to end the job")
        except Exception as error:
            error.add_note(f"{plan}\n{job.screens()}")
            raise


def _strike(job, plan):
    """Returns what each attempt but a last, successful one must be blamed on."""
    random = Random(plan.seed)
    blames = []
    world = job.await_world()
    for position, name in enumerate(plan.faults, start=1):
        fault = FAULTS[name]
        victim = random.choice(_targets(fault, plan.front_end, world))
        blame = fault.strike(job, victim, [rank for rank in world if rank != victim], random)
        if blame is None:
            assert all(job.status(rank.pid) for rank in world), f"'{name}' ended a rank"
            continue
        if isinstance(blame, Unsettled):
            earlier, world = world, job.await_steady_world(len(world))
            assert world == earlier or not [rank for rank in earlier if job.status(rank.pid)]
            job.free_attempts |= set(range(earlier[0].attempt, world[0].attempt))
            continue
        blames.append(blame)
        if plan.is_fatal and position == len(plan.faults):
            return blames
        earlier, world = world, job.await_world(after=victim.attempt)
        assert not [rank for rank in earlier if job.status(rank.pid)], "there are two worlds"
        assert [rank.number for rank in world] == list(range(len(world)))
        assert not {rank.host for rank in world} & {blame.lost_host for blame in blames}
    for rank in world:
        job.order(rank, "succeed")
    return blames


def _targets(fault, front_end, world):
    """Where nodes are started one by one, the coordinator's has rank 0."""
    if fault.aims_at_coordinator:
        return world[:1]
    if front_end in fault.spares_coordinator_under:
        return [rank for rank in world if rank.host != world[0].host]
    return world


def _check_ending(job, blames, is_fatal):
    summary = job.summary()
    for attempt in [each for each in summary["attempts"] if each["attempt"] in job.free_attempts]:
        assert not attempt["cause"] or attempt["cause"]["kind"] == "node_lost", attempt
        summary["attempts"].remove(attempt)
    got = [
        (*(attempt["cause"][key] for key in ("kind", "host", "rank")), attempt["exit_code"])
        for attempt in summary["attempts"]
        if attempt["cause"]
    ]
    expected = [(blame.kind, blame.host, blame.rank, blame.exit_code) for blame in blames]
    assert got == expected, f"blamed {got}, not {expected}"
    assert len(summary["attempts"]) == len(blames) + (not is_fatal), summary
    assert all(len(each["report"]) <= _LONGEST_REPORT for each in [summary, *summary["attempts"]])

    exit_code = blames[-1].exit_code if is_fatal else 0
    assert summary["exit_code"] == exit_code, summary
    lost = {blame.lost_host for blame in blames}
    codes = {host: command.returncode for host, command in job.commands.items() if host not in lost}
    assert set(codes.values()) == {exit_code}, f"exit codes {codes}, not {exit_code}"
    screens = job.screens()
    assert "preload is off" not in screens
    for blame in blames:
        assert blame.words in screens, f"no word of '{blame.words}'"
    report = "".join(f"dlrun: {line}\n" for line in summary["report"])
    for host in codes:
        assert job.screen(host).endswith(report), f"the report is not last on {host}"
