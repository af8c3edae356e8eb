"""Plants a fault in one rank of a real PyTorch job, and finds out whom dlrun names."""

import json
import random
import re
import time
from dataclasses import dataclass
from pathlib import Path

from processes import await_lines

# These end the job, or let it finish. The others leave it hanging.
ENDING = ("size", "type", "skip", "raise", "segfault", "exit", "exit_3", "worker_killed")
FAILING_LATE = ("watchdog", "caught")
HANGING = ("sleep", "gil", "stop", "broadcast", "barrier", "grid", "pipeline", "worker_stuck")
FAULTS = (*ENDING, *FAILING_LATE, *HANGING, "noisy")

# Like `conda run`, the last closes its descriptors and fails with an exception of its own.
WRAPPERS = {
    "none": "",
    "shell": """bash -c '"$@"; exit $?' wrapper""",
    "python": "python3 -c 'import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]) % 256)'",
    "raising": "python3 -c 'import subprocess, sys; subprocess.run(sys.argv[1:], check=True)'",
}

# These go on when their program has ended, as a script does that copies a checkpoint away. In the
# rank that is given, they exit at once.
LINGERING = {
    "shell": """bash -c '"$@"; code=$?; [ $RANK = {} ] || sleep 1000; exit $code' wrapper""",
    "python": """python3 -c 'import os, subprocess, sys, time
code = subprocess.call(sys.argv[1:])
os.environ["RANK"] == "{}" or time.sleep(1000)
sys.exit(code % 256)'""",
}


@dataclass(frozen=True)
class Case:
    fault: str
    mode: str  # plain or supervised
    found_by: str  # failure, timer or inspect
    wrapper: str = "none"
    culprit: int = 3
    step: int = 5
    lingers_but_in: int | None = None  # A rank. The wrapper is then one of LINGERING.


def draw_cases(count, seed):
    """Each fault in turn, in both modes."""
    chance = random.Random(seed)
    for number in range(count):
        fault = FAULTS[number // 2 % len(FAULTS)]
        mode = ("plain", "supervised")[number % 2]
        ways = ["failure"]
        if fault in (*HANGING, "noisy"):
            ways += ["timer"] if mode == "supervised" else []
            ways += ["inspect"] if fault != "pipeline" else []
        wrapper = chance.choice(list(WRAPPERS))
        yield Case(
            fault, mode, chance.choice(ways), wrapper, chance.randrange(4), chance.randrange(2, 7)
        )


def install(cluster):
    cluster.write("faulty.py", Path(__file__).with_name("faulty_training.py").read_text())


def start(cluster, python, case, name="faulty"):
    options = {"plain": "", "supervised": "--dl-supervise --dl-grace=2"}[case.mode]
    if case.found_by == "timer":
        options += " --dl-hang-timeout=4"
    timeout = 4 if case.found_by == "failure" else 600
    program = f"{python} faulty.py {case.fault} {case.culprit} {case.step} {timeout}"
    line = (
        f"ulimit -c 0; exec srun --dl-framework=torch -N2 --ntasks-per-node=2 --mem=100 -J {name}"
    )
    wrapper = WRAPPERS[case.wrapper]
    if case.lingers_but_in is not None:
        wrapper = LINGERING[case.wrapper].format(case.lingers_but_in)
    return cluster.spawn(f"{line} {options} {wrapper} {program}", env={"PYTHONFAULTHANDLER": "1"})


def job_named(cluster, name):
    return cluster.run(f"squeue --noheader --name={name} --format=%A", check=True).stdout.strip()


def inspect_until_suspect(cluster, job):
    deadline = time.monotonic() + 20
    while True:
        answer = json.loads(cluster.run(f"dlrun --inspect {job} --json", check=True).stdout)
        if answer["suspects"] or time.monotonic() > deadline:
            return answer
        time.sleep(1)


def accused_in(report):
    """The ranks that a report gives as a cause, as opposed to those that it only places."""
    accuses = (
        r"(has not reached|called|is stopped, by|has raised|raised an error|may be stuck"
        r"|had exited with code 0|has exited before|had ended its script|may have crashed)"
    )
    named = re.findall(rf"^(?:warning: )?rank (\d+) on n\d {accuses}", "\n".join(report), re.M)
    named = {int(rank) for rank, _ in named}
    # Without those words, the culprit is in the first line or, after a list of places, in the last.
    lines = [line for line in report if not line.startswith((" ", "other ranks", "the job hangs"))]
    if not named and lines and (last := re.match(r"rank (\d+) on ", lines[-1])):
        named = {int(last[1])}
    return named


def run_case(cluster, python, case, name="faulty"):
    """The ranks that were accused, and the report."""
    job = start(cluster, python, case, name)
    if case.found_by == "inspect":
        await_lines(job, 4)
        number = job_named(cluster, name)
        answer = inspect_until_suspect(cluster, number)
        cluster.run(f"scancel --signal=KILL {number}")
        job.communicate(timeout=90)
        return {suspect["rank"] for suspect in answer["suspects"]}, answer["report"]
    stderr = job.communicate(timeout=90)[1]
    report = re.findall(r"^dlrun: (.*)", stderr, re.M)
    assert not report or stderr.endswith(report[-1] + "\n"), f"the report is not last:\n{stderr}"
    return accused_in(report), report
