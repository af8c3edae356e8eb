"""Runs Slurm's commands as the ordinary user, and asks each task what it got."""

import re
import shutil
import time
from collections import Counter
from dataclasses import dataclass

from sandbox import HOME

REPORT = f"{HOME}/report"
"""A program that records its environment, host, CPUs and arguments."""

TORCH = "--dl-framework=torch"

# Whether binding has to fall back depends on the machine that the sandbox is on.
_FALLBACK = re.compile(
    r"(\d+ )?ranks share (\d+ CPUs?|cores) on |each rank on \S+ has a single CPU"
    r"|cannot tell which cores|tasks on \S+ share or interleave"
)

_RECORDS = f"{HOME}/reported"
_SCRIPT = f"""#!/bin/sh
read -r host < /proc/sys/kernel/hostname
while read -r key cpus; do [ "$key" = Cpus_allowed_list: ] && break; done < /proc/$$/status
exec /usr/bin/env -0 REPORTED_HOST="$host" REPORTED_CPUS="$cpus" REPORTED_ARGS="$*" > {_RECORDS}/$$
"""


@dataclass
class Outcome:
    status: int
    stderr: str
    tasks: list[dict[str, str]]
    """The environment of each run of REPORT."""

    @property
    def said(self):
        """The plugin's messages, without their prefix, apart from `fallbacks`."""
        return [line for line in self._messages() if not _FALLBACK.match(line)]

    @property
    def fallbacks(self):
        """The plugin's messages about where binding fell short."""
        return [line for line in self._messages() if _FALLBACK.match(line)]

    def _messages(self):
        lines = self.stderr.splitlines()
        return [line.removeprefix("dlrun: ") for line in lines if line.startswith("dlrun: ")]

    def assert_said(self, *messages):
        """The plugin said just these, in order. Each is a text, or a list of texts, in a line."""
        assert len(self.said) == len(messages), self.stderr
        for line, message in zip(self.said, messages, strict=True):
            for part in [message] if isinstance(message, str) else message:
                assert part in line, self.stderr

    def assert_refused(self, *parts):
        """A usage error in one message, and no task ran."""
        self.assert_said(parts)
        assert (self.status, self.tasks) == (2, []), self.stderr

    def only(self, arguments):
        """The outcome for the tasks that gave REPORT these arguments."""
        tasks = [task for task in self.tasks if task["REPORTED_ARGS"] == arguments]
        return Outcome(self.status, self.stderr, tasks)

    def values(self, name):
        """The values that a variable has among the tasks. None stands for unset."""
        assert self.tasks, self.stderr
        return {task.get(name) for task in self.tasks}

    def value(self, name):
        """The value that all tasks agree on."""
        values = self.values(name)
        assert len(values) == 1, f"the tasks differ on {name}: {values}"
        return values.pop()

    def world(self):
        """Check that the tasks are the ranks of one sound world, and return them by rank."""
        assert self.status == 0, self.stderr
        assert self.value("WORLD_SIZE") == str(len(self.tasks)), self.stderr
        assert self.value("MASTER_ADDR")
        assert self.value("MASTER_PORT")
        ranks = sorted(self.tasks, key=lambda task: int(task["RANK"]))
        counts = Counter(task["REPORTED_HOST"] for task in ranks)
        hosts, seen = list(counts), Counter()
        for rank, task in enumerate(ranks):
            host = task["REPORTED_HOST"]
            assert task["RANK"] == task["SLURM_PROCID"] == str(rank)
            assert task["WORLD_SIZE"] == task["SLURM_NTASKS"]
            assert task["DL_LOCAL_INDEX"] == str(seen[host])
            sees_others = "," in task.get("CUDA_VISIBLE_DEVICES", ",")
            assert task["LOCAL_RANK"] in ([str(seen[host])] + ([] if sees_others else ["0"]))
            assert task["LOCAL_WORLD_SIZE"] == str(counts[host])
            assert task["NODE_RANK"] == str(hosts.index(host))
            seen[host] += 1
        return ranks

    def hosts(self):
        """Each rank's host."""
        return [task["REPORTED_HOST"] for task in self.world()]

    def layout(self):
        """How many ranks each node has."""
        return list(Counter(self.hosts()).values())

    def assert_rank_per_gpu(self, layout):
        """The nodes have so many ranks, and each rank sees as many GPUs as its node has ranks."""
        assert sorted(self.layout()) == sorted(layout), self.stderr
        for task in self.tasks:
            gpus = task["CUDA_VISIBLE_DEVICES"].split(",")
            assert len(gpus) == int(task["LOCAL_WORLD_SIZE"]), self.stderr


def run(cluster, command, **options):
    """Run a command line that starts REPORT somewhere. Takes the options of Sandbox.run."""
    _install(cluster)
    result = cluster.run(command, **options)
    return Outcome(result.returncode, result.stderr, _collect(cluster))


def srun(cluster, flags, **options):
    """Run REPORT as PyTorch's ranks."""
    return run(cluster, f"srun {TORCH} {flags} {REPORT}", **options)


def salloc(cluster, flags, script, **options):
    return run(cluster, f"salloc {flags} bash {cluster.write('job.sh', script)}", **options)


def sbatch(cluster, flags, script, *, from_stdin=False, **options):
    """Run a job to its end. The outcome has the messages of sbatch, and then those of the job."""
    cluster.write("job.sh", f"#!/bin/bash\n{script}\necho $? >> job.status\n")
    source = "< job.sh" if from_stdin else "job.sh"
    line = f"rm -f job.log job.status; sbatch --output=job.log --open-mode=append {flags} {source}"
    submitted = run(cluster, line, **options)
    if submitted.status != 0:
        return submitted
    # `sbatch --wait` looks only every few seconds.
    deadline = time.monotonic() + 60
    while cluster.run("squeue --noheader", check=True).stdout:
        assert time.monotonic() < deadline, f"the job did not end:\n{cluster.logs()}"
        time.sleep(0.05)
    status = max(map(int, cluster.read("job.status").split()))
    return Outcome(status, submitted.stderr + cluster.read("job.log"), _collect(cluster))


def _install(cluster):
    script, records = cluster.outside(REPORT), cluster.outside(_RECORDS)
    script.write_text(_SCRIPT)
    script.chmod(0o755)
    shutil.rmtree(records, ignore_errors=True)
    records.mkdir()
    records.chmod(0o777)


def _collect(cluster):
    return [
        dict(entry.split("=", 1) for entry in record.read_text().split("\0") if entry)
        for record in cluster.outside(_RECORDS).iterdir()
    ]
