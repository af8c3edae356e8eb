"""The real submitit, by itself and under Hydra, in plain and supervised runs."""

import json
import re

import pytest

from sandbox import CHECKOUT

both_modes = pytest.mark.parametrize(
    "mode", ["", "--dl-hang-timeout=600"], ids=["plain", "supervised"]
)

SUBMIT = """
import json, os, sys, submitit
def train():
    print("output of", os.environ["RANK"])
    return [submitit.JobEnvironment().global_rank, *map(os.getenv, ("RANK", "WORLD_SIZE"))]
executor = submitit.AutoExecutor("submitted")
executor.update_parameters(nodes=2, gpus_per_node=2, timeout_min=5, **json.loads(sys.argv[1]))
job = executor.submit(train)
print(json.dumps([job.results(), job.stdout(), job.stderr()]))
"""


def submit(cluster, tools, **parameters):
    words = [f"{tools}/python", cluster.write("submit.py", SUBMIT), json.dumps(parameters)]
    return json.loads(cluster.run(words, check=True).stdout.splitlines()[-1])


@both_modes
def test_results_has_every_rank(cluster, tools, mode):
    flags = ["--dl-framework=torch", *mode.split()]
    results, stdout, stderr = submit(cluster, tools, tasks_per_node=2, slurm_srun_args=flags)
    assert results == [[rank, str(rank), "4"] for rank in range(4)]
    assert re.findall(r"output of (\d)", stdout) == list("0123")
    assert "dlrun" not in stderr


@pytest.mark.parametrize(
    "parameters",
    [
        {"slurm_srun_args": ["--dl-framework=torch"]},
        {"slurm_additional_parameters": {"dl-framework": "torch", "dl-supervise": True}},
        {"slurm_additional_parameters": {"dl-framework": "torch"}, "tasks_per_node": 1},
    ],
)
def test_too_few_tasks_get_submitits_own_word_for_them(cluster, tools, parameters):
    results, _, stderr = submit(cluster, tools, **parameters)
    assert len(results) == 2
    assert stderr.count(" tasks_per_node") == 1


def test_restarts_come_with_a_warning_about_results(cluster, tools):
    flags = ["--dl-framework=torch", "--dl-max-restarts=1"]
    stderr = submit(cluster, tools, tasks_per_node=2, slurm_srun_args=flags)[2]
    assert stderr.count("job.results() may raise although a restart follows") == 1


@both_modes
def test_a_hydra_sweep(cluster, tools, mode):
    line = f"rm -rf multirun; {tools}/python {CHECKOUT}/docs/examples/hydra_sweep.py -m rate=1,2"
    if mode:
        line += f" +hydra.launcher.additional_parameters.{mode.removeprefix('--')}"
    cluster.run(line, check=True)
    printed = cluster.run("cat multirun/*/*/.submitit/*/*_log.out", check=True).stdout
    found = sorted(re.findall(r"rate (\d): rank (\d) of 4", printed))
    assert found == [(rate, rank) for rate in "12" for rank in "0123"]
