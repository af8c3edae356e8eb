"""Cray's PALS and PBS's pbsdsh start a dlrun in each slot. Their variables stand in for them."""

import pytest

from processes import finish

pytestmark = pytest.mark.launcher

SHOW = "sh -c 'echo $RANK/$WORLD_SIZE $LOCAL_RANK'"


def mpiexec(hosts, per_host, flags="", without=()):
    job = {"PBS_JOBID": "7.pbs", "PBS_NODEFILE": hosts.write("pals-nodes", "n1\nn2\n")}
    started = []
    for rank in range(2 * per_host):
        env = job | {
            "PALS_APID": "0b1e",
            "PALS_RANKID": str(rank),
            "PALS_LOCAL_RANKID": str(rank % per_host),
            "PALS_LOCAL_SIZE": str(per_host),
            "PMI_RANK": str(rank),
            "PMI_SIZE": str(2 * per_host),
        }
        env = {name: value for name, value in env.items() if name not in without}
        started.append(hosts.spawn(f"dlrun {flags} {SHOW}", f"n{1 + rank // per_host}", env=env))
    return [finish(process) for process in started]


@pytest.mark.parametrize(("per_host", "flags"), [(2, ""), (1, "--nproc-per-node=2")])
@pytest.mark.parametrize("without", [(), ("PALS_LOCAL_SIZE",), ("PBS_NODEFILE",)])
def test_the_processes_of_mpiexec_form_one_world(hosts, per_host, flags, without):
    results = mpiexec(hosts, per_host, flags, without)
    lines = sorted(line for _, stdout, _ in results for line in stdout.splitlines())
    assert lines == ["0/4 0", "1/4 1", "2/4 0", "3/4 1"], results


def test_an_unknown_count_is_refused_once(hosts):
    first, second = mpiexec(hosts, 1, without=["PMI_SIZE"])
    assert (first[0], "export PMI_SIZE" in first[2], second[1:]) == (2, True, ("", ""))


def test_of_pbsdshs_copies_only_the_first_starts_the_job(ssh_hosts):
    job = {"PBS_JOBID": "7.pbs", "PBS_NODEFILE": ssh_hosts.write("pbsdsh-nodes", "n1\nn2\n")}
    first, second = (
        ssh_hosts.run(
            f"dlrun {SHOW}", f"n{slot + 1}", env=job | {"PBS_NODENUM": str(slot)}, check=True
        )
        for slot in range(2)
    )
    assert sorted(first.stdout.splitlines()) == ["0/2 0", "1/2 0"]
    assert (second.stdout, "run dlrun once, without pbsdsh" in second.stderr) == ("", True)
