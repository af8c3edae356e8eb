"""--sample names a slow rank and its function, and nobody in a healthy job."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from conftest import REPO
from culprits import job_named
from processes import await_lines

# n2's clock is a second ahead.
SKEWED = """bash -c '[ $SLURM_NODEID = 0 ] || set -- faketime -f +1s "$@"; exec "$@"' skewed"""
HUNDRED_STEPS = "--sample=5500ms"


class PacedJob:
    def __init__(self, cluster, python, kind, seed, options=""):
        self.cluster, self.seed = cluster, seed
        cluster.write("paced.py", (REPO / "tests/support/campaigns/paced_training.py").read_text())
        self.slow_down(0, 0)
        line = f"srun --dl-framework=torch {options} -w n1,n2 --ntasks-per-node=2 --mem=100"
        self.srun = cluster.spawn(
            f"exec {line} -J paced{seed} {SKEWED} {python} paced.py {kind} {seed}"
        )
        await_lines(self.srun, 4)
        self.id = job_named(cluster, f"paced{seed}")

    def slow_down(self, rank, share):
        self.cluster.run(
            f"echo {rank} {share} > new-{self.seed}; mv new-{self.seed} slow-{self.seed}"
        )

    def sample(self, flags=HUNDRED_STEPS):
        line = f"dlrun --inspect {self.id} --json {flags}"
        return json.loads(self.cluster.run(line, check=True).stdout)


def test_a_slow_rank_is_named_with_its_function_and_its_profile_is_saved(cluster, torch_python):
    job = PacedJob(cluster, torch_python, "ddp", 0)
    job.slow_down(2, 1)
    [suspect] = job.sample("--sample=4 --profile=profile.json")["suspects"]
    assert (suspect["rank"], suspect["kind"]) == (2, "slow")
    assert "most of all in augment (paced.py)" in suspect["text"]

    saved = json.loads(cluster.read("profile.json"))
    assert [each["name"] for each in saved["profiles"]] == [
        f"rank {rank} on n{1 + rank // 2}" for rank in range(4)
    ]
    slow, names = saved["profiles"][2], [frame["name"] for frame in saved["shared"]["frames"]]
    assert sum(slow["weights"]) == slow["endValue"]
    stacks = [[names[number] for number in stack] for stack in slow["samples"]]
    assert ["<module>", "data_parallel", "augment"] in stacks


# How well a small slowdown shows depends on the machine being quiet.
@pytest.mark.campaign
@pytest.mark.parametrize(("share", "least"), [(0.1, 0.95), (0.05, 0), (0, 0.99)])
def test_campaign(cluster, torch_python, request, share, least):
    count, seed = (request.config.getoption(name) for name in ("--samples", "--seed"))
    kinds = ["ddp", "ddp", "ddp", "ddp"] if share else ["ddp", "ddp", "pipeline", "pipeline"]
    jobs = [
        PacedJob(cluster, torch_python, kind, f"{seed}{number}", "--dl-supervise" * (number % 2))
        for number, kind in enumerate(kinds)
    ]

    def run(job):
        chance, results = random.Random(job.seed), []
        for _ in range(-(-count // len(jobs))):
            rank = chance.randrange(4)
            job.slow_down(rank, share)
            answer = job.sample()
            assert "none could be compared" not in answer["report"][-1]
            named = [(each["rank"], "in augment" in each["text"]) for each in answer["suspects"]]
            results.append(
                (named == [(rank, True)] if share else not named, rank, answer["suspects"])
            )
        return results

    with ThreadPoolExecutor(len(jobs)) as pool:
        results = [result for each in pool.map(run, jobs) for result in each]
    missed = [result for result in results if not result[0]]
    innocent = [
        each for _, rank, named in missed for each in named if share and each["rank"] != rank
    ]
    print(f"{share:.0%} slower: {len(results) - len(missed)} of {len(results)} right; {missed}")
    assert len(innocent) <= len(results) // 100
    assert len(results) - len(missed) >= least * len(results)
