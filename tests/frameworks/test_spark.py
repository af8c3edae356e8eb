"""dlrun_spark's TorchDistributor, installed by pip, on a real Spark with two executors."""

import os
import signal
from pathlib import Path

import pytest
from examples import EXAMPLES, TIMEOUT
from spark_cluster import SparkCluster

from processes import dlrun_processes, user_processes, wait_until
from sandbox import Config, Sandbox

both_modes = pytest.mark.parametrize("local", [True, False], ids=["local", "barrier"])

# Deaf to polite signals, and with a child that has left its session.
LINGER = """
import os, signal, subprocess
for number in (signal.SIGHUP, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
child = subprocess.Popen(["sleep", "987"], start_new_session=True)
print(f"{os.sys.argv[1]}: rank {os.environ['RANK']} is up")
child.wait()
"""


@pytest.fixture(scope="module")
def spark(plugin, python_of):
    with Sandbox(Config(gpus=(0, 0), slurm=False, shares={"build": plugin.path.parent})) as hosts:
        yield SparkCluster(hosts, python_of("spark"))


def distributor(local, flags=()):
    return f"TorchDistributor(2, local_mode={local}, use_gpu=False, flags={flags})"


def start_lingering(spark, name):
    """Returns once the driver has shown a line from each rank, while they still run."""
    script = spark.hosts.write("linger.py", LINGER)
    spark.submit(f"{distributor(False)}.run({script!r}, {name!r})")
    lines = [f"{name}: rank {rank} is up" for rank in (0, 1)]
    wait_until(lambda: all(line in spark.log() for line in lines), "the ranks' lines", TIMEOUT)


def assert_training_is_gone(spark):
    def left():
        commands = user_processes(spark.hosts).values()
        return [command for command in commands if "linger.py" in command or command == "sleep 987"]

    # Less than dlrun's grace, which a dead executor's ranks must not get.
    wait_until(lambda: not left(), "the ranks and their children to end", timeout=20)


def test_the_example_sums_over_both_executors(spark):
    example = f"{EXAMPLES}/spark_torch.py"
    answer = spark.run(f"import runpy; runpy.run_path({example!r}, run_name='__main__')")
    assert answer == ("2 ranks on 2 hosts summed to 30\n", None)


@both_modes
def test_a_function_returns_the_value_of_rank_0(spark, local):
    code = f"""
def train(word, *, mark):
    import time
    time.sleep(int(os.environ["RANK"]))  # The last to finish must not win.
    return word + mark, *(os.environ[name] for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"))
print("value:", *{distributor(local)}.run(train, "hi", mark="!"))
"""
    printed, error = spark.run(code)
    assert error is None
    assert printed.endswith(f"value: hi! 0 2 {2 if local else 1}\n")


def test_ranks_that_do_not_fill_the_last_task_all_run(spark):
    """Spark has no GPUs here, so the count of tasks is set as it would be for two GPUs a task."""
    code = f"""
uneven = {distributor(False)}
uneven.num_processes = uneven.input_params["num_processes"] = 3
print(*uneven.run(lambda: [os.environ[name] for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE")]))
"""
    assert spark.run(code) == ("3 2\n", None)


@both_modes
def test_a_file_gets_its_arguments_and_any_bytes_reach_the_driver(spark, local):
    source = "import os, sys; os.write(1, f'file {sys.argv[1:]} '.encode() + b'\\xff\\n')"
    script = spark.hosts.write("bytes.py", source)
    call = f"{distributor(local, ['--label'])}.run({script!r}, '--mode', {local})"
    printed, error = spark.run(f"assert {call} is None")
    assert error is None
    for rank in (0, 1):
        line = f"[{rank}] file ['--mode', '{local}'] \\xff\n"
        assert (printed if local else spark.log()).count(line) == 1


@both_modes
def test_a_failure_raises_with_the_rank(spark, local):
    source = "import os, time; 1 / (1 - int(os.environ['RANK'])); time.sleep(600)"
    _, error = spark.run(f"{distributor(local)}.run({spark.hosts.write('fail.py', source)!r})")
    assert "dlrun: rank 1 on " in error
    assert "dlrun:   | ZeroDivisionError" in error


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (f"{distributor(True)}.run(os._exit, 0)", "rank 0 exited before the function returned"),
        (f"{distributor(True)}.run('train.py', epochs=3)", "a file takes no keyword arguments"),
        ("TorchDistributor(flags='--label')", "give ['--label']"),
        (
            "from unittest import mock\n"
            f"with mock.patch.dict(os.environ, PATH='/usr/bin'): {distributor(True)}.run(print)",
            "dlrun: not on PATH on head",
        ),
    ],
    ids=["no value", "keywords", "flags", "no dlrun"],
)
def test_mistakes_are_explained(spark, code, message):
    assert message in spark.run(code)[1]


def test_the_secret_is_in_no_command_line_and_ranks_die_with_their_task(spark):
    start_lingering(spark, "task")
    pids = dlrun_processes(spark.hosts)
    variables = {v for pid in pids for v in Path(f"/proc/{pid}/environ").read_text().split("\0")}
    (secret,) = (v.partition("=")[2] for v in variables if v.startswith("DLRUN_SECRET="))
    assert len(secret) == 64
    assert secret not in " ".join(user_processes(spark.hosts).values())

    # As Spark cancels a task: SIGKILL to its Python worker, and nothing to that one's children.
    status = Path(f"/proc/{pids[0]}/stat").read_text()
    os.kill(int(status.rpartition(")")[2].split()[1]), signal.SIGKILL)
    assert_training_is_gone(spark)
    assert spark.answer()[1]


def test_ranks_die_with_their_executors(spark):
    start_lingering(spark, "executor")
    processes = user_processes(spark.hosts)
    executors = [pid for pid in processes if "CoarseGrainedExecutorBackend" in processes[pid]]
    assert len(executors) == 2
    for pid in executors:
        os.kill(pid, signal.SIGKILL)
    assert_training_is_gone(spark)
    assert spark.answer()[1]
