"""Ranks that wait to be stopped, for the tests of how a supervised job ends."""

import time

from sandbox import HOME

# Records each signal. It lingers after one, so that a second would be seen.
_SCRIPT = """#!/usr/bin/perl
open my $log, ">", "$ENV{HOME}/signals/$ENV{RANK}" or die;
for my $name (qw(TERM INT USR1)) {
    $SIG{$name} = sub { syswrite $log, "$name\\n"; $stopping = 1 if $name ne "USR1" };
}
syswrite $log, "up\\n";
sleep 1 until $stopping;
select undef, undef, undef, 0.05 for 1 .. 10;
"""


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.03)


def jobs(cluster):
    return cluster.run("squeue --noheader --format=%A", check=True).stdout.split()


class WaitingRanks:
    """`count` ranks, started by giving `program` to a launcher."""

    def __init__(self, cluster, count):
        cluster.run("rm -rf signals; mkdir signals", check=True)
        self.program = cluster.write("waiter", _SCRIPT, mode=0o755)
        self._logs = cluster.outside(f"{HOME}/signals")
        self._count = count

    def heard(self):
        return [log.read_text().split() for log in self._logs.iterdir()]

    def each_heard(self, *signals):
        return self.heard() == [["up", *signals]] * self._count

    def wait_for(self, *signals):
        wait_until(lambda: self.each_heard(*signals))
