"""Each GPU that a job holds has one rank, or a true message says otherwise. See docs/testing.md."""

import re
from collections import Counter
from dataclasses import replace

import pytest

from campaigns.gpu_requests import GPUS, MODES, PARTITIONS, find_fault, requests
from sandbox import SandboxError


def follow_advice(request, outcome):
    """The request as a refusal says to write it. None if the refusal says nothing of the kind."""
    if outcome.status == 2 and "get the job with salloc or sbatch first" in outcome.stderr:
        return replace(request, command="salloc", framework_in_job=False)
    advice = re.search(r"in its place, give (--cpus-per-gpu=\d+)", outcome.stderr)
    if outcome.status != 2 or not advice:
        return None
    return replace(request, flags=re.sub(r"-c\d+", advice[1], request.flags))


@pytest.mark.parametrize("mode", MODES)
def test_every_gpu_has_one_rank_or_a_true_notice(make_cluster, pytestconfig, mode):
    cluster = make_cluster(gpus=GPUS, slurm_conf=PARTITIONS)
    faults, seen = [], Counter()
    for request in requests(f"{pytestconfig.getoption('seed')} {mode}"):
        if seen.total() == pytestconfig.getoption("requests"):
            break
        if not request.runs_without_us(cluster):
            cluster.cancel_jobs()
            continue
        try:
            outcome = request.run(cluster, mode)
            if outcome.status == 1 and request.fails_in_sbatch_without_us(cluster):
                continue
            kind = "noticed" if re.search("idle|share", " ".join(outcome.said)) else "right"
            if advised := follow_advice(request, outcome):
                kind, outcome = "refused", advised.run(cluster, mode)
            fault = f"exit {outcome.status}" if outcome.status != 0 else find_fault(outcome)
            said = outcome.stderr
        except (SandboxError, AssertionError) as error:
            kind, fault, said = "stuck", "it did not end", str(error)[:600]
            cluster.cancel_jobs()
        seen[kind] += 1
        if fault:
            faults.append(f"{request}: {fault}\n{said}")
    print(f"{mode}: {dict(seen)}")
    assert not faults, "\n".join(faults)
