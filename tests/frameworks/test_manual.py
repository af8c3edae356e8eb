"""Each command in the manual's pages by task works as it is written, on the real frameworks."""

import re
from pathlib import Path

import pytest
from examples import EXAMPLES, TIMEOUT, packages_of

DOCS = Path(__file__).resolve().parents[2] / "docs"
PAGES = ("first-run", "environments", "sweeps", "debugging", "preload", "ray", "frameworks")

# These need programs that only other tests have: test_containers, test_pyxis and test_wrappers.
ELSEWHERE = ("apptainer", "--container-image", "conda run")

CONFIG = """\
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_CPU
mixed_precision: bf16
num_processes: 4
use_cpu: true
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / f"{page}.md").read_text(), re.M | re.S)


def commands():
    for page in PAGES:
        for number, block in enumerate(blocks(page, "sh")):
            lines = [line for line in block.splitlines() if not any(map(line.count, ELSEWHERE))]
            if lines:
                yield pytest.param("\n".join(lines) + "\n", id=f"{page}-{number}")


@pytest.fixture(scope="module")
def run(cluster, python_of):
    """Runs a text in a directory with the files that the manual assumes."""
    cluster.run(
        f"mkdir manual; cp {EXAMPLES}/* manual; cp manual/{{torch_ddp,train}}.py", check=True
    )
    cluster.write("manual/config.yaml", CONFIG)
    cluster.write("manual/run.sh", blocks("environments", "bash")[0], mode=0o755)
    cluster.run("python3 -m venv --without-pip venvs/train", check=True)
    site = cluster.run("echo venvs/train/lib/*/site-packages").stdout.strip()
    names = ("torch", "trainers", "workflows", "ray", "jax")
    cluster.write(f"{site}/all.pth", "".join(f"{packages_of(python_of(n))}\n" for n in names))
    tools = ":".join(str(Path(python_of(name)).parent) for name in ("workflows", "uv"))
    start = f"cd manual; PATH=$PATH:{tools}; source ~/venvs/train/bin/activate; rm -f slurm-*.out"

    def run_text(text, interpreter):
        file = cluster.write("manual/text", text)
        stand_ins = "ACCELERATE_USE_CPU=true"  # As the manual says for GPUs that cannot be used.
        return cluster.run(
            f"{start}; {stand_ins} {interpreter} {file}", timeout=TIMEOUT, check=True
        )

    return run_text


@pytest.mark.parametrize("command", list(commands()))
def test_a_command(cluster, run, command):
    if command.startswith("#!"):
        run(command, "sbatch --wait")
        printed = cluster.run("cat manual/slurm-*.out", check=True).stdout
    else:
        result = run(command, "bash -e")
        printed = result.stdout + result.stderr
    assert not re.search(r"Traceback|dlrun: warning|is off|shares GPU", printed), printed
    runs = 4 if "for rate" in command else command.count("train.py") + command.count("run.sh")
    assert printed.count("equal weights on every rank") >= runs, printed


def test_the_lines_for_submitit(run):
    assert run(blocks("sweeps", "python")[0], "python").stdout.endswith("['0', '1', '2', '3']\n")
