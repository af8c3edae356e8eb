"""jax.distributed.initialize() needs no arguments."""

from examples import EXAMPLES, TIMEOUT

from task_report import salloc

# A job's processes all wait here, so each step's coordinator listens while the other's does.
MEET_THEN_SUM = f"""
import pathlib, runpy, sys, time
import jax

def initialize(join=jax.distributed.initialize):
    join()
    pathlib.Path(f"joined.{{sys.argv[1]}}").touch()
    while len(list(pathlib.Path().glob("joined.*"))) < 2:
        time.sleep(0.1)

jax.distributed.initialize = initialize
runpy.run_path("{EXAMPLES}/jax_sum.py", run_name="__main__")
"""


def test_two_processes_on_each_node(run_example, python_of):
    output = run_example("jax", python_of("jax"), "jax_sum.py", ranks=2)
    assert "4 processes with 4 devices: sum 10\n" in output


def test_one_process_with_all_devices_of_its_node(run_example, python_of):
    devices = {"JAX_NUM_CPU_DEVICES": "4"}
    output = run_example("jax", python_of("jax"), "jax_sum.py", ranks=1, env=devices)
    assert "2 processes with 8 devices: sum 12\n" in output


def test_two_steps_of_one_job_at_once(cluster, python_of):
    program = f"{python_of('jax')} {cluster.write('meet.py', MEET_THEN_SUM)}"
    step = f"srun --overlap --dl-framework=jax {program}"
    script = f"{step} a > a.out & {step} b > b.out && wait $!"
    outcome = salloc(cluster, "-N2", script, timeout=TIMEOUT)
    assert outcome.status == 0, outcome.stderr
    for name in ("a.out", "b.out"):
        assert "2 processes with 2 devices: sum 3\n" in cluster.read(name)
