"""A rank that --preload forks is, to its script, like one that was executed."""

import json
import signal

import pytest

from processes import await_lines, dlrun_processes, finish, user_processes, wait_until

MODULE = """
import atexit, logging, os, signal, sys
with open("imports", "a") as file:
    print(os.getpid(), file=file)
print("imported")
logging.basicConfig(format="log: %(message)s")
atexit.register(print, "at exit")
signal.signal(signal.SIGUSR2, lambda *_: None)
os.environ["SET_AT_IMPORT"] = "1"
data = open(__file__, "rb", buffering=0)
data.read(8)
"""

SELF_PORTRAIT = """
import gc, json, logging, os, resource, signal, subprocess, sys, traceback
import heavy
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
varying = ("MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE", "DL_DEFAULTS")
varying += ("DL_PROBE", "PYTHONPATH")
print(json.dumps({
    "environment": sorted(each for each in os.environ.items() if each[0] not in varying),
    "inherited": subprocess.getoutput("echo $RANK $LOCAL_RANK ${PYTHONPATH#*:*/fd/} $DL_PRELOAD"),
    "argv": sys.argv, "path": sys.path, "command": open("/proc/self/cmdline").read(),
    "main": [__name__, __file__, sorted(globals()), sys.modules["__main__"].__dict__ is globals()],
    "stack": [frame.filename for frame in traceback.extract_stack()],
    "status": [status[k] for k in "Cpus_allowed_list SigBlk SigIgn SigCgt Threads".split()],
    "streams": [[each.name, each.seekable(), each.isatty(), each.line_buffering, each.write_through]
                for each in (sys.stdin, sys.stdout, sys.stderr)],
    "input": sys.stdin.read() if os.environ["RANK"] == "1" else None,
    "descriptors": len(os.listdir("/proc/self/fd")),
    "limit": resource.getrlimit(resource.RLIMIT_NOFILE),
    "data": heavy.data.read(20).decode(), "gc": [gc.isenabled(), gc.get_threshold()],
    "parent": open(f"/proc/{os.getppid()}/comm").read(), "leads": os.getsid(0) == os.getpid(),
}))
logging.warning("from rank %s", os.environ["RANK"])
"""


def imports(cluster):
    """How many processes have imported the module since the last call."""
    return len(cluster.run("cat imports; rm imports").stdout.split())


@pytest.fixture
def node(hosts):
    hosts.run("rm -rf imports job; mkdir job", check=True)
    hosts.write("job/heavy.py", MODULE)
    return hosts


@pytest.mark.launcher
@pytest.mark.parametrize(
    "program", ["job/train.py a 'b c'", "python3 -W ignore job/train.py", "-m job.train --flag"]
)
def test_a_forked_rank_is_like_an_executed_one(node, program):
    node.write("job/train.py", SELF_PORTRAIT)
    seen = []
    for flag, importers in (("", 2), ("--preload=heavy,json", 1)):
        line = f"dlrun --nproc-per-node=2 --label {flag} {program}"
        env = {"PYTHONPATH": "job"} if program.startswith("-m") else {}
        result = node.run(line, env=env, input="typed", check=True)
        seen.append([sorted(each.splitlines()) for each in (result.stdout, result.stderr)])
        assert imports(node) == importers
    for executed, forked in zip(*seen, strict=True):
        assert ", ".join(executed).split(", ") == ", ".join(forked).split(", ")
    assert {"[0] imported", "[1] imported", "[0] at exit", "[1] at exit"} < set(seen[1][0])
    assert "[1] log: from rank 1" in seen[1][1]


@pytest.mark.launcher
@pytest.mark.parametrize(("ending", "code"), [("1 / 0", 1), ("exit(7)", 7), ("os.abort()", 134)])
def test_a_failure_looks_the_same(node, ending, code):
    node.write("job/train.py", f"import heavy, os\ndef step():\n    {ending}\nstep()\n")
    ordinary = node.run("ulimit -c 0; dlrun job/train.py")
    forked = node.run("ulimit -c 0; dlrun --preload=heavy job/train.py")
    assert (forked.returncode, forked.stderr) == (code, ordinary.stderr)


@pytest.mark.launcher
def test_a_file_that_the_script_leaves_open_is_flushed(node):
    node.write("job/train.py", "log = open('loss', 'w')\ndef main(): log.write('0.25')\nmain()")
    assert node.run("dlrun --preload=json job/train.py", check=True).stderr == ""
    assert node.read("loss") == "0.25"


@pytest.mark.launcher
def test_so_is_one_that_a_module_holds_on_to(node):
    node.write("job/registry.py", "class Registry:\n    entries = []")
    node.write(
        "job/train.py",
        "import gzip, registry\nlog = gzip.open('loss.gz', 'wt')\nlog.write('0.25')\n"
        "registry.Registry.entries.append(open('kept', 'w'))\n"
        "registry.Registry.entries[0].write('0.5')\nregistry.Registry.entries.append(lambda: 1)",
    )
    seen = []
    for flag in ("", "--preload=auto"):
        node.run(f"rm -f kept loss.gz; dlrun {flag} job/train.py", check=True)
        seen.append(node.run("cat kept; zcat loss.gz").stdout)
    assert seen[0] == seen[1] != ""


@pytest.mark.launcher
def test_also_if_it_is_the_scripts_first_and_in_a_cycle(node):
    node.write("job/run.py", "class Run: pass\nrun = Run()\nrun.itself = run")
    node.write(
        "job/train.py", "from run import run\nrun.log = open('loss', 'w')\nrun.log.write('1')"
    )
    node.run("rm -f loss; dlrun --preload=run job/train.py", check=True)
    assert node.read("loss") == "1"


@pytest.mark.launcher
def test_the_scripts_own_finalizers_run(node):
    script = "import json\nclass Run:\n    def __del__(self): print(json.dumps([1]))\nrun = Run()"
    node.write("job/train.py", script)
    result = node.run("dlrun --preload=json job/train.py", check=True)
    assert (result.stdout, result.stderr) == ("[1]\n", "")


@pytest.mark.launcher
def test_a_restart_imports_nothing_unless_the_parent_has_died(node):
    node.write(
        "job/train.py",
        """
import heavy, os, time
attempt, rank = int(os.environ["TORCHELASTIC_RESTART_COUNT"]), os.environ["RANK"]
if attempt == 1 and rank == "0":
    parent = int(open("imports").read())
    os.kill(parent, 9)
    while os.path.exists(f"/proc/{parent}"):
        time.sleep(0.01)
if attempt < 2:
    exit(3) if rank == "0" else time.sleep(600)
print("done", rank)
""",
    )
    line = "dlrun --nproc-per-node=2 --max-restarts=2 --preload=heavy job/train.py"
    result = node.run(line, check=True)
    assert {"done 0", "done 1"} < set(result.stdout.splitlines())
    assert "Traceback" not in result.stderr
    assert imports(node) == 2


@pytest.mark.launcher
def test_what_a_module_has_read_is_never_stale(node):
    node.write("job/port.py", "import os; value = os.environ['TORCHELASTIC_RESTART_COUNT']")
    node.write("job/train.py", "import port; print(port.value); exit(port.value == '0')")
    result = node.run("dlrun --max-restarts=1 --preload=port job/train.py", check=True)
    assert result.stdout.split() == ["0", "1"]
    assert "ordinary" not in result.stderr


@pytest.mark.launcher
@pytest.mark.parametrize(
    ("module", "reason"),
    [
        ("rank = os.environ['RANK']", "odd reads RANK at import"),
        ("rank = os.getenv('LOCAL_RANK', 0)", "odd reads LOCAL_RANK at import"),
        ("threading.Thread(target=time.sleep, args=[60], daemon=True).start()", "1 thread(s)"),
        ("pair = socket.socketpair()", "the import left socket:["),
        ("import tempfile; file = tempfile.TemporaryFile()", "(deleted) open"),
        ("import tempfile; place = tempfile.TemporaryDirectory()", "made a TemporaryDirectory"),
        ("import multiprocessing; lock = multiprocessing.Lock()", "mapped shared memory"),
        ("child = os.spawnlp(os.P_NOWAIT, 'sleep', 'sleep', '60')", "left a child process"),
        (
            "'RANK' in list(os.environ) or os._exit(9)",
            "the importing process exited with code 9",
        ),
    ],
)
def test_what_cannot_be_forked_starts_the_ordinary_way(node, module, reason):
    node.write("job/odd.py", f"import os, socket, threading, time\n{module}\n")
    node.write("job/train.py", "import odd, os; print(os.environ['RANK'])")
    result = node.run("dlrun --nproc-per-node=2 --preload=odd job/train.py", check=True)
    assert sorted(result.stdout.split()) == ["0", "1"]
    [notice] = [line for line in result.stderr.splitlines() if "--preload is off" in line]
    assert reason in notice


@pytest.mark.launcher
def test_an_import_that_has_opened_cudas_device_is_not_forked(node):
    """The device is a stand-in. cuInit opens the real one."""
    node.run("mknod -m 666 /dev/nvidia-uvm c 1 3", "n1", root=True, check=True)
    node.write("job/eager.py", "device = open('/dev/nvidia-uvm')")
    result = node.run("cd job; dlrun --preload=eager python3 -c 'print(1)'", "n1", check=True)
    node.run("rm /dev/nvidia-uvm", "n1", root=True, check=True)
    assert result.stdout == "1\n"
    assert "--preload is off: the import initialised CUDA" in result.stderr


@pytest.mark.launcher
def test_a_python_that_misses_the_hook_runs_the_script_only_as_ranks(node):
    node.write("job/python", '#!/bin/sh\nexec python3 -E "$@"\n', mode=0o755)
    node.write("job/train.py", "import heavy")
    result = node.run(
        "dlrun --nproc-per-node=2 --preload=heavy job/python job/train.py", check=True
    )
    assert "ignores PYTHONPATH" in result.stderr
    assert imports(node) == 2


@pytest.mark.launcher
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--preload=json,trch.nn python3 -c 1", "names 'trch.nn', but python3 on head has no such"),
        ("--preload=json, python3 -c 1", "'json,' is not valid for --preload"),
        ("--preload='os;1' python3 -c 1", "'os;1' is not valid for --preload"),
        ("--preload=json python3 -X dev -uI -c 1", "which python -I does not load"),
    ],
)
def test_bad_input(node, words, message):
    result = node.run(f"dlrun --max-restarts=3 {words}")
    assert result.returncode == 2
    assert result.stderr.count(message) == 1


@pytest.mark.launcher
def test_an_import_that_never_ends_can_be_interrupted(node):
    node.write("job/stuck.py", "import heavy, time; time.sleep(600)")
    node.write("job/train.py", "")
    process = node.spawn(["dlrun", "--nproc-per-node=2", "--preload=stuck", "job/train.py"])
    wait_until(node.outside("imports").exists, "the import")
    node.run("kill -TERM $(pgrep --oldest --exact dlrun)", check=True)
    assert finish(process)[0] == 128 + signal.SIGTERM


@pytest.mark.launcher
def test_nothing_outlives_a_killed_dlrun(node):
    node.write("job/train.py", "import time; print('up'); time.sleep(600)")
    process = node.spawn(["dlrun", "--nproc-per-node=2", "--preload=json", "job/train.py"])
    await_lines(process, 2)
    assert len(dlrun_processes(node)) == 2
    node.run("kill -KILL $(pgrep --exact dlrun)", check=True)
    wait_until(lambda: not user_processes(node), "the ranks and their parent to die")
    finish(process)


TORCH_SCRIPT = """
import json, os, random, sys
import numpy.random, torch, torch.distributed as dist
if sys.argv[1] == "seeded":
    import seeded
draws = [random.random(), numpy.random.rand(), torch.rand(1).item()]
dist.init_process_group("gloo")
total = sum(torch.utils.data.DataLoader(range(10), num_workers=2)) * (dist.get_rank() + 1)
dist.all_reduce(total)
print(json.dumps({"draws": draws, "total": total.item(), "threads": torch.get_num_threads()}))
dist.barrier()
sys.stdout.flush()
os._exit(0)  # Gloo's threads can abort a Python that is shutting down.
"""


@pytest.mark.parametrize("seeds", ["fresh", "seeded"])
def test_torch_ranks_under_srun(cluster, torch_python, seeds):
    cluster.write("train.py", TORCH_SCRIPT)
    cluster.write(
        "seeded.py",
        "import random, numpy, torch; random.seed(1); numpy.random.seed(1); torch.manual_seed(1)",
    )
    modules = "torch,numpy.random" + (",seeded" if seeds == "seeded" else "")
    request = f"-N2 --gpus-per-node=2 --dl-framework=torch --dl-preload={modules}"
    result = cluster.run(f"srun {request} {torch_python} train.py {seeds}", timeout=300, check=True)
    assert "is off" not in result.stderr
    ranks = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(rank["total"], rank["threads"]) for rank in ranks] == [(450, 1)] * 4
    for draws in zip(*(rank["draws"] for rank in ranks), strict=True):
        assert len(set(draws)) == (1 if seeds == "seeded" else 4)
