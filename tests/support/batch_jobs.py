"""Batch jobs that are requeued, on a cluster where one job can pre-empt another."""

import json
import re
import time

from sandbox import HOME

PREEMPTION = [
    "PreemptType=preempt/partition_prio",
    "PreemptMode=REQUEUE",
    "PartitionName=graceful Nodes=ALL PriorityTier=1 GraceTime=20 MaxTime=INFINITE",
    "PartitionName=urgent Nodes=ALL PriorityTier=9 MaxTime=INFINITE",
]

# For save-signal in a job of one minute. It comes after 8 s, but only in the first allocation.
SOON = "@$([ -e notes ] && echo 5 || echo 52)"

LAUNCHERS = {"srun": "srun --dl-framework=torch", "dlrun": "dlrun --no-python"}

# Each argument is what the ranks do in one allocation, and the last is for all later ones:
#   save    wait for a signal, take a moment to save, and exit with 0
#   deaf    wait, and ignore the signal
#   plain   wait with no handler
#   N       exit with N
_RANK = r"""#!/usr/bin/perl
$| = 1;
my $allocation = $ENV{SLURM_RESTART_COUNT} // 0;
my $act = $ARGV[$allocation] // $ARGV[-1];
sub note {
    open my $log, ">>", "notes" or die;
    syswrite $log, "$allocation $ENV{SLURMD_NODENAME} @_\n";
}
for my $name ($act eq "plain" ? () : qw(TERM USR1 USR2)) {
    $SIG{$name} = sub { note $name; $asked = 1 if $act eq "save" };
}
print "output of allocation $allocation\n" if $ENV{RANK} == 0;
note "up";
exit $act if $act =~ /^\d+$/;
sleep 1 until $asked;
select undef, undef, undef, 0.1 for 1 .. 5;
note "saved";
"""


def launch_line(front_end, *options):
    prefix = "--dl-" if front_end == "srun" else "--"
    return " ".join([LAUNCHERS[front_end], *(prefix + option for option in options)])


class BatchJob:
    """Runs `script` in a directory of its own, which has the program ./rank."""

    def __init__(self, cluster, script, flags="-N2 -t10", header=""):
        self.cluster = cluster
        self.seconds_in_queue = 2
        self.directory = cluster.run(f"mktemp -d -p {HOME}", check=True).stdout.strip()
        cluster.write(f"{self.directory}/rank", _RANK, mode=0o755)
        cluster.write(f"{self.directory}/job.sh", f"#!/bin/bash\n{header}\n{script}\n")
        self.id = self.run(f"sbatch --parsable --output=out --mem=1G {flags} job.sh").strip()

    def run(self, command, **options):
        return self.cluster.run(command, cwd=self.directory, check=True, **options).stdout

    def text(self, name="out"):
        path = self.cluster.outside(f"{self.directory}/{name}")
        return path.read_text(errors="replace") if path.exists() else ""

    def messages(self):
        return re.findall("^dlrun: (.*)", self.text(), re.MULTILINE)

    def fields(self):
        return dict(re.findall(r"(\S+?)=(\S*)", self.run(f"scontrol show job {self.id}")))

    def notes(self, allocation, word):
        """The node of each rank that has noted `word` in that allocation, which counts from 0."""
        rows = [line.split() for line in self.text("notes").splitlines()]
        return sorted(node for at, node, noted in rows if (int(at), noted) == (allocation, word))

    def history(self):
        return json.loads(self.run("dlrun --inspect logs --json"))["history"]

    def wait_for(self, condition, timeout=90, hurry=True):
        """Slurm lets a requeued job wait for two minutes, which an admin can cut short."""
        deadline = time.monotonic() + timeout
        hurried = set()
        while not condition():
            fields = self.fields()
            assert time.monotonic() < deadline, f"{fields}\n{self.text()}\n{self.text('notes')}"
            key = (fields["Restarts"], fields["EligibleTime"])
            is_requeued = fields["JobState"] == "PENDING" and fields["Restarts"] != "0"
            if hurry and is_requeued and key not in hurried:
                self.cluster.run(
                    f"scontrol update JobId={self.id} StartTime=now+{self.seconds_in_queue}",
                    root=True,
                )
                hurried.add((fields["Restarts"], self.fields()["EligibleTime"]))
            time.sleep(0.1)

    def wait_for_ranks(self, allocation=0, count=2):
        self.wait_for(lambda: len(self.notes(allocation, "up")) >= count)

    def finish(self, timeout=90):
        """The job's last state, how often it was requeued, and its exit code."""
        active = {"PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "REQUEUED"}
        self.wait_for(lambda: self.fields()["JobState"] not in active, timeout)
        fields = self.fields()
        return fields["JobState"], int(fields["Restarts"]), int(fields["ExitCode"].split(":")[0])

    def preempt(self):
        """Returns when the other job has run, which would else pre-empt this one again."""
        line = f"sbatch -p urgent -w {self.fields()['NodeList']} --exclusive --mem=1G -o /dev/null"
        self.run(f"{line} --wrap=true")
        self.wait_for(lambda: not self.run("squeue --noheader --partition=urgent"), hurry=False)
