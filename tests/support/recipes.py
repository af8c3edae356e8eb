"""Takes a recipe of docs/examples through time limits and a pre-emption."""

import re

from batch_jobs import BatchJob, launch_line
from sandbox import CHECKOUT


def assert_weights_are_those_of_an_undisturbed_run(
    cluster, python, recipe, framework, limits, front_end="srun", is_wrapped=False
):
    """The job has real limits of one minute. After `limits` of them it is pre-empted."""
    program = f"{python} {CHECKOUT}/docs/examples/{recipe}"
    if is_wrapped:
        program = cluster.write("wrapper", f'#!/bin/bash\n{program} "$@"\necho ran\n', mode=0o755)
    line = launch_line(front_end, f"framework={framework}")
    options = launch_line(front_end, f"framework={framework}", "requeue", "log-dir=logs")
    script = f"""
pause=$((SLURM_RESTART_COUNT <= {limits} ? 4 : 0))
{options} {program} state 0.$pause && {line} {program} undisturbed"""
    job = BatchJob(cluster, script, f"-N2 -t{1 if limits else 10} -p graceful")

    def starts():
        return [int(step) for step in re.findall(r"starting after step (\d+)", job.text())]

    job.wait_for(lambda: len(starts()) == limits + 1, timeout=180 + 90 * limits)
    job.preempt()
    job.wait_for(lambda: job.fields()["Restarts"] == str(limits + 1), hurry=False)
    cluster.run(f"scontrol update JobId={job.id} TimeLimit=10", root=True, check=True)
    assert job.finish(timeout=300) == ("COMPLETED", limits + 1, 0), job.text()

    ends = re.findall(r"weights after step (\d+): (\w+)", job.text())
    assert ends[-1] == ends[-2], job.text()
    assert ends[-1][0] == "600"
    assert starts()[1 : limits + 1] == [int(step) for step, _ in ends[:limits]], "steps were lost"
    assert starts()[: limits + 1] == sorted(set(starts()[: limits + 1]))
    history = job.run("dlrun --inspect logs")
    assert history.count("requeued after the time limit") == limits, history
    assert history.count("requeued after pre-emption") == 1, history
    print(history)
