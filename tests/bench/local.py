"""The launcher on one machine: its start, its size and its output."""

from collections.abc import Iterator
from pathlib import Path

from .harness import Comparison, Target
from .planning import plan_bench
from .setting import DLRUN, HYDRA, OPEN_MPI, PROGRAMS, one_host, program, timed, torchrun

AGENTS = f"{PROGRAMS}/agents.sh"


def _launchers() -> dict[str, list[str]]:
    python_free = [*torchrun(), "--no-python"]
    return {"dlrun": DLRUN, "hydra": HYDRA, "Open MPI": OPEN_MPI, "torchrun": python_free}


def _loop(command: str) -> list[str]:
    return ["sh", "-c", f"for i in 1 2 3 4 5 6 7 8; do {command} & done; wait"]


def start(build: Path) -> Iterator[Comparison]:
    with one_host(build) as host:
        bound, hydra, *slow = (
            (name, timed(host, [*words, "/bin/true"])) for name, words in _launchers().items()
        )
        unbound = ("dlrun", timed(host, [*DLRUN, "--bind=none", "/bin/true"]))
        yield Comparison(
            "8 ranks of /bin/true, --bind=none",
            dict([unbound, hydra, ("shell loop", timed(host, _loop("/bin/true")))]),
            [Target("hydra", 1), Target("torchrun", 1 / 100)],
            slow_sides=dict(slow),
        )
        # Without GPUs we look for no devices, so only the cheaper load is allowed.
        cpus_only, with_devices = (
            plan_bench(build, load) for load in ("cpus_only", "with_devices")
        )
        yield Comparison(
            "8 ranks of /bin/true, bound; one hwloc load is allowed",
            dict([bound, hydra]) | {"hwloc's load": cpus_only, "with devices": with_devices},
            [Target("hydra", 1, plus="hwloc's load")],
        )


def idle(build: Path) -> Iterator[Comparison]:
    with one_host(build) as host:
        for what, unit, limit in (("memory", "MiB of PSS", 8), ("wakeups", "a second", 0)):
            yield Comparison(
                f"{what} of the launcher's own processes, while 8 ranks sleep",
                {
                    name: program(host, "idle.py", what, *each)
                    for name, each in _launchers().items()
                },
                [Target("hydra", 0, allowance=limit)],
                unit=unit,
                runs=2,
            )


def output(build: Path) -> Iterator[Comparison]:
    ours, hydra = [*DLRUN, "--label"], [*HYDRA, "-prepend-rank"]
    with one_host(build) as host:
        host.write("lines", ("x" * 99 + "\n") * 500_000)
        yield Comparison(
            "8 ranks write 400 MB of labelled lines into a pipe",
            {
                "dlrun": timed(host, [*ours, "cat", "lines"]),
                "hydra": timed(host, [*hydra, "cat", "lines"]),
                "no launcher or label": timed(host, _loop("cat lines")),
            },
            [Target("hydra", 1 / 5)],
            runs=5,
        )
        launchers = {"dlrun": ours, "hydra": hydra, "torchrun": _launchers()["torchrun"]}
        for length in ("200", "10000"):
            yield Comparison(
                f"torn lines of {length} characters",
                {k: program(host, "torn.py", length, "250", *v) for k, v in launchers.items()},
                [Target("torchrun", 0)],
                unit="of 2,000",
                runs=3,
            )


def agents(build: Path) -> Iterator[Comparison]:
    with one_host(build) as host:
        yield Comparison(
            "agents start, meet on loopback, run a rank each and end",
            {f"{n} agents": timed(host, [AGENTS, str(n), "run"]) for n in (1000, 100)},
            [Target("100 agents", 12)],
            runs=5,
        )


def slow_logs(build: Path) -> Iterator[Comparison]:
    with one_host(build) as host:
        source = f"{PROGRAMS}/slow_files.cpp"
        host.run(["c++", "-O1", "-shared", "-fPIC", "-o", "/tmp/slow.so", source], check=True)
        for work, name in (("meet", "meet"), ("run", "meet, run and end")):
            line = ["env", "LD_PRELOAD=/tmp/slow.so", AGENTS, "1000", work]
            yield Comparison(
                f"1,000 agents {name}; LD_PRELOAD adds 20 ms to each call on a log",
                {
                    "--log-dir": timed(host, [*line, "--log-dir=/tmp/slow-logs"]),
                    "no log": timed(host, line),
                },
                [Target("no log", 1.2)] if work == "meet" else [],
                runs=5,
            )
