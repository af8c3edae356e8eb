"""Real Gloo peers fail after the culprit and are heard of first, and the culprit is still named."""

import os
import signal

from processes import await_lines, dlrun_processes, finish, state_of, user_processes, wait_until

SECRET = {"DLRUN_SECRET": "open sesame"}
DLRUN = ["dlrun", "--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=n1"]
DLRUN += ["--rdzv-conf=join_timeout=60"]

SCRIPT = """
import atexit, os, signal, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
print("up", flush=True)
if dist.get_rank() == 1:
    {}
dist.all_reduce(torch.ones(1))
"""


def test_a_culprit_that_is_slow_to_exit_and_whose_clocks_are_ahead(hosts, torch_python):
    # It outlives its peer, and by its own clocks it fails an hour after it.
    fate = """dist.destroy_process_group()
    atexit.register(signal.pause)
    raise ValueError("the cause")"""
    rank = [torch_python, hosts.write("slow.py", SCRIPT.format(fate))]
    ahead = ["unshare", "--time", "--monotonic=3600", "--boottime=3600"]
    # Only the rank's wall clock can be moved: libfaketime would break the timers of dlrun.
    faked = ["env", "FAKETIME_DONT_FAKE_MONOTONIC=1", "faketime", "-f", "+1h"]
    jobs = [
        hosts.spawn([*DLRUN, *rank], "n1", env=SECRET),
        hosts.spawn([*ahead, *DLRUN, *faked, *rank], "n2", env=SECRET, root=True),
    ]
    (status, _, stderr), other = finish(jobs[0]), finish(jobs[1])
    report = stderr[stderr.index("dlrun: rank") :].splitlines()
    assert (status, other[0]) == (1, 1), stderr
    assert report[0] == "dlrun: rank 1 on n2 raised an error and then did not exit", stderr
    assert any(line.endswith("ValueError: the cause") for line in report)
    assert report[-1] == "dlrun: other ranks: 1 lost a connection"


def test_a_culprit_whose_notice_comes_after_the_order_to_stop(hosts, torch_python):
    words = [*DLRUN, torch_python, hosts.write("late.py", SCRIPT.format("signal.pause()"))]
    jobs = [hosts.spawn(words, host, env=SECRET) for host in ("n1", "n2")]
    for job in jobs:
        await_lines(job, 1)
    network = os.readlink(hosts.outside("/", "n2").parent / "ns/net")
    on_n2 = [pid for pid in user_processes(hosts) if os.readlink(f"/proc/{pid}/ns/net") == network]
    ours = [pid for pid in dlrun_processes(hosts) if pid in on_n2]
    [culprit] = set(on_n2) - set(ours)
    for pid in ours[1:]:
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda pid=pid: state_of(pid) == "T", "the agent to stop")
    os.kill(culprit, signal.SIGKILL)

    def unread():
        return int(hosts.run("ss -Htn state established dport = 29400", "n2").stdout.split()[0])

    wait_until(unread, "the coordinator to give up waiting for a cause", 90)
    for pid in ours[1:]:
        os.kill(pid, signal.SIGCONT)
    (status, _, stderr), other = finish(jobs[0]), finish(jobs[1])
    assert (status, other[0]) == (137, 137), stderr
    assert stderr.splitlines()[-2:] == [
        "dlrun: rank 1 on n2 was killed by SIGKILL (signal 9)",
        "dlrun: other ranks: 1 lost a connection",
    ]
