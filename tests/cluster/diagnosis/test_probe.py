"""The probe is in every Python below a rank, and none of them is the worse for it."""

import json
import re
import subprocess

import pytest

from processes import await_lines, finish, wait_until

pytestmark = pytest.mark.launcher

ONE = ["dlrun", "--nproc-per-node=1"]


def start(hosts, program, *flags):
    job = hosts.spawn([*ONE, *flags, "python3", "-c", program], stdin=subprocess.PIPE)
    return job, await_lines(job, 1)[0]


def stack_of(hosts):
    answer = json.loads(hosts.run("dlrun --inspect --json", check=True).stdout)
    return [frame["function"] for frame in answer["ranks"][0]["stack"]]


def test_it_imports_little_and_leaves_no_trace_on_the_path(hosts):
    program = "import sys; print(sorted(sys.modules)); print(sys.path)"
    line = ["python3", "-X", "dev", "-c", program]
    without, with_it = (hosts.run(words, check=True) for words in (line, [*ONE, *line]))
    (before, path), (after, new_path) = (each.stdout.splitlines() for each in (without, with_it))
    added = set(re.findall(r"[\w.]+", after)) - set(re.findall(r"[\w.]+", before))
    assert added <= {"_socket", "atexit", "faulthandler"}
    assert (new_path, with_it.stderr) == (path, "")


def test_pythons_that_end_at_once_end_well(hosts):
    loop = "for i in $(seq 40); do python3 -X dev -c pass || exit; done"
    result = hosts.run(["dlrun", "--nproc-per-node=4", "--bind=none", "sh", "-c", loop])
    assert (result.returncode, result.stderr) == (0, "")


def test_it_sleeps_until_asked_and_answers_only_the_owner(hosts):
    job, pid = start(hosts, "import os; print(os.getpid()); input()")
    status = f"grep -h ctxt $(grep -l 'Name:.dlrun-probe' /proc/{pid.strip()}/task/*/status)"
    wait_until(lambda: hosts.run(status + " /dev/null").stdout, "the probe's thread")
    before, after = hosts.run(f"sleep 0.2; {status}; echo; sleep 1; {status}").stdout.split("\n\n")
    assert before.strip() == after.strip()

    ask = """import re, socket
caller = socket.socket(socket.AF_UNIX)
caller.connect("\\0" + re.search("@(dlrun-probe/.*)", open("/proc/net/unix").read())[1])
caller.sendall(b"evidence\\n")
print(caller.recv(12))"""
    assert hosts.run(["python3", "-c", ask]).stdout == "b'{\"evidence\":'\n"
    assert 'evidence":' not in hosts.run(["python3", "-c", ask], root=True).stdout
    assert job.communicate("\n") == ("", "")


def test_a_signal_that_the_script_waits_for_does_not_go_to_the_probe(hosts):
    program = """import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
os.kill(os.getpid(), signal.SIGUSR1)
print(signal.sigwait([signal.SIGUSR1]).name)"""
    assert hosts.run([*ONE, "python3", "-c", program], check=True).stdout == "SIGUSR1\n"


def test_a_script_that_closes_all_descriptors_keeps_its_own_files(hosts):
    program = """import os
os.closerange(3, 1000)
files = [open(f"own{n}", "w") for n in range(5)]
if os.fork() == 0:
    os._exit(sum(not os.fstat(file.fileno()) for file in files))
print(os.wait()[1]); input(); raise SystemExit(sum(os.path.getsize(file.name) for file in files))"""
    job, status = start(hosts, program)
    hosts.run("dlrun --inspect", check=True)
    assert (status, job.communicate("\n"), job.returncode) == ("0\n", ("", ""), 0)


def test_a_script_has_the_low_descriptors_to_itself(hosts):
    program = "import os, time; time.sleep(0.1); print(os.dup(1))\n"
    program += "[os.dup2(1, n) for n in range(3, 9)]; input()"
    job, first = start(hosts, program)
    assert (first, stack_of(hosts)) == ("3\n", ["<module>"])
    assert job.communicate("\n") == ("", "")


def test_sampling_does_not_deadlock_with_the_garbage_collector(hosts):
    program = """import gc, select, sys, threading
gc.set_threshold(2)
print("up")
def churn(depth):
    cycle = [threading.local()]
    cycle[0].value = 1
    cycle.append(cycle)
    return churn(depth - 1) if depth else select.select([sys.stdin], [], [], 0)[0]
while not churn(5):
    pass"""
    job, _ = start(hosts, program)
    hosts.run("dlrun --inspect --sample=2s", check=True)
    assert job.communicate("\n", timeout=30) == ("", "")


@pytest.mark.parametrize(("flag", "stack"), [("--probe=on", ["<module>"]), ("--probe=off", [])])
def test_it_can_be_turned_off(hosts, flag, stack):
    job, path = start(hosts, "import os; print(os.environ.get('PYTHONPATH')); input()", flag)
    assert (stack_of(hosts), path == "None\n") == (stack, not stack)
    assert job.communicate("\n") == ("", "")


def test_the_hang_timer_is_held_in_a_debugger_whose_prompt_shows_at_once(hosts):
    program = "import os; print('up'); os.environ['RANK'] == '0' and breakpoint()"
    line = ["dlrun", "--nproc-per-node=2", "--hang-timeout=0.5", "python3", "-c", program]
    job = hosts.spawn(line, stdin=subprocess.PIPE)
    shown = ""
    while not shown.endswith("(Pdb) "):
        shown += job.stdout.read(1) or pytest.fail(job.stderr.read())
    with pytest.raises(subprocess.TimeoutExpired):
        job.wait(4)
    assert "rank 0 on head is in a debugger" in hosts.run("dlrun --inspect").stdout
    assert (job.communicate("continue\n")[1], job.returncode) == ("", 0)


def test_output_is_no_progress_if_the_user_says_so(hosts):
    chatty = "touch $DL_HEARTBEAT_FILE; while echo still here; do sleep 0.1; done"
    result = hosts.run([*ONE, "--hang-timeout=0.5", "--progress=heartbeat", "sh", "-c", chatty])
    assert result.returncode == 124
    assert "the job hangs: no heartbeat for" in result.stderr


QUIET = """import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
print("up")
for step in range(90):
    dist.all_reduce(torch.ones(1))
    time.sleep(0.1)
"""


def test_advancing_collectives_spare_a_quiet_job(hosts, torch_python):
    line = ["dlrun", "--nproc-per-node=2", "--preload=torch", "--hang-timeout=2", torch_python]
    assert finish(hosts.spawn([*line, hosts.write("quiet.py", QUIET)])) == (0, "up\nup\n", "")
