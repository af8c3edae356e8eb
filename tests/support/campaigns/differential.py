"""Runs a healthy job under bare srun, plain and supervised, side by side through a disturbance."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle, islice
from random import Random

import disturbances
from disturbances import DISTURBANCES, SCRATCH
from processes import wait_until
from sandbox import CHECKOUT, HEAD, HOME, Config, Sandbox

RANKS = 4
_PROGRAM = f"python3 -S {CHECKOUT}/tests/support/campaigns/steady_rank.py"
_SUPERVISION = f"--dl-log-dir={HOME}/{SCRATCH}/logs --dl-max-restarts=3 --dl-hang-timeout=5s"
MODES = {
    "bare": "--ntasks-per-node=2",
    "plain": "--dl-framework=torch",
    "supervised": f"--dl-framework=torch {_SUPERVISION}",
}

# After a silence, TCP may take about as long again to resend.
_TIME_TO_END = 180


@dataclass(frozen=True)
class Case:
    disturbance: object
    seconds: int
    ends_meanwhile: bool
    """The ranks end while the disturbance lasts."""
    through_srun: bool
    """srun's --output takes the output, rather than the console."""
    seed: int


def deal(count, longest, seed):
    random = Random(seed)
    return [
        Case(
            disturbance,
            # The first round is long enough for every limit of dlrun's but node-timeout.
            random.randint(3 if index >= len(DISTURBANCES) else min(longest, 16), longest),
            random.random() < 0.5,
            random.random() < 0.5,
            random.getrandbits(32),
        )
        for index, disturbance in enumerate(islice(cycle(DISTURBANCES), count))
    ]


class _Job:
    def __init__(self, cluster, mode, through_srun):
        self.directory = cluster.outside(mode)
        cluster.write(f"{mode}/started", "")
        line = f"srun -N2 --gpus-per-node=2 {MODES[mode]}"
        program = f"{_PROGRAM} {HOME}/{mode} 2> {mode}/errors"
        if through_srun:
            fifo = f"{mode}/out"
            line = f"mkfifo {fifo}; cat {fifo} & {line} --output={fifo} --error=/dev/stderr"
        script = f"{line} {program}; status=$?; wait; exit $status"
        env = {"TMPDIR": f"{HOME}/{SCRATCH}/tmp"}
        self.process = cluster.spawn(script, env=env, stderr=subprocess.DEVNULL)

    def starts(self):
        return len((self.directory / "started").read_text().split())

    def fault(self):
        """Reads the output to its end, and returns what went wrong, if anything."""
        try:
            output = self.process.communicate(timeout=_TIME_TO_END + 60)[0]
        except subprocess.TimeoutExpired:
            fault = "did not end"
        else:
            fault = _describe_output(output) or (self.starts() != RANKS and "restarted")
            if self.process.returncode != 0:
                fault = f"exited with {self.process.returncode}"
        return fault and f"{fault}\n{(self.directory / 'errors').read_text()}"


def is_slurms_own(fault):
    """A node gives up on reporting a task's exit by chance, as it does under a bare srun."""
    return fault.startswith("did not end") and "Failed to send MESSAGE_TASK_EXIT" in fault


def _describe_output(output):
    numbers, totals = {}, {}
    for words in map(str.split, output.splitlines()):
        if len(words) == 3 and words[1] == "total":
            totals[words[0]] = int(words[2])
        elif len(words) > 1 and words[1].isdigit():
            numbers.setdefault(words[0], []).append(int(words[1]))
    is_whole = len(totals) == RANKS and all(numbers[k] == list(range(n)) for k, n in totals.items())
    return None if is_whole else "lost or doubled output"


def run(case, plugin):
    """Returns what went wrong in each mode."""
    config = Config(gpus=(6, 6), plugin=plugin, shares={"build": plugin.path.parent})
    with ThreadPoolExecutor(len(MODES)) as readers, Sandbox(config) as cluster:
        disturbance = case.disturbance(cluster, Random(case.seed))
        for host in (HEAD, *config.nodes):
            cluster.run(f"mkdir -p {SCRATCH}/tmp", host, check=True)
        jobs = {mode: _Job(cluster, mode, case.through_srun) for mode in MODES}
        wait_until(lambda: all(job.starts() == RANKS for job in jobs.values()), "the ranks", 90)

        def read():
            return {mode: readers.submit(job.fault) for mode, job in jobs.items()}

        def end():
            for job in jobs.values():
                (job.directory / "end").touch()

        faults = None if case.disturbance is disturbances.slow_reader else read()
        with disturbance:
            if case.ends_meanwhile:
                end()
            time.sleep(case.seconds)
        faults = faults or read()
        if not case.ends_meanwhile:
            time.sleep(3)
            end()
        return {mode: fault.result() for mode, fault in faults.items()}
