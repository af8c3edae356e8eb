"""What the probe costs a rank, and how long looking into a job takes."""

from collections.abc import Iterator
from pathlib import Path

from sandbox import Config, Plugin, Sandbox, SandboxError

from .harness import Comparison, Measurement, Target
from .planning import plan_bench
from .setting import PROGRAMS, one_host, timed, torch_bin


def probe(build: Path) -> Iterator[Comparison]:
    python = f"{torch_bin()}/python"
    with one_host(build) as host:

        def sides(ranks: int, *program: str) -> dict[str, Measurement]:
            def side(switch: str) -> Measurement:
                line = ["dlrun", f"--nproc-per-node={ranks}", f"--probe={switch}", *program]
                return lambda: float(host.run(line, timeout=300, check=True).stdout)

            return {"with the probe": side("on"), "without": side("off")}

        yield Comparison(
            "python -c pass, in a rank",
            sides(1, "python3", f"{PROGRAMS}/stopwatch.py", "", python, "-c", "pass"),
            [Target("without", 1, allowance=3)],
            runs=60,
        )
        yield Comparison(
            "a DDP step of two ranks",
            sides(2, python, f"{PROGRAMS}/ddp_steps.py"),
            [Target("without", 1.005)],
            unit="microseconds",
            runs=15,
        )


def inspect(build: Path) -> Iterator[Comparison]:
    """The ranks hang with their recorders full, which is the most that they can have to tell."""
    with Sandbox(Config(plugin=Plugin(build / "spank_dl.so"), shares={"build": build})) as cluster:
        line = "srun --dl-framework=torch --dl-preload=torch -N4 --gpus-per-node=8"
        srun = cluster.spawn(f"{line} {torch_bin()}/python {PROGRAMS}/hang_late.py")
        if not srun.stdout or not srun.stdout.readline():
            raise SandboxError("the job that was to be inspected has ended")
        job = cluster.run("sleep 5; squeue --noheader --format=%A", check=True).stdout.strip()
        if "rank 17 on n3 has not reached it" not in cluster.run(f"dlrun --inspect {job}").stdout:
            raise SandboxError("dlrun --inspect does not name the rank that is late")
        empty = f"srun --jobid={job} --overlap --gres=none -N4 -n4 /bin/true".split()
        yield Comparison(
            "looking into a job of 4 x 8 ranks",
            {
                "dlrun --inspect": timed(cluster, ["dlrun", "--inspect", job]),
                "an empty srun": timed(cluster, empty),
            },
            [Target("an empty srun", 1, allowance=1000)],
            runs=10,
        )
    yield Comparison(
        "diagnosing made-up records",
        {f"of {ranks} ranks": plan_bench(build, f"diagnose/{ranks}$") for ranks in (131072, 8192)},
        [Target("of 8192 ranks", 0, allowance=2000)],
        runs=5,
    )
