"""How soon real ranks train, at the start and after a death."""

import os
from collections.abc import Iterator
from pathlib import Path

from sandbox import HOME, Config, Plugin, Sandbox, SandboxError

from .harness import Comparison, Measurement, Target
from .setting import DLRUN, PROGRAMS, REPO, bin_of, one_host, program, timed, torch_bin, torchrun

# Without it, torchrun's second attempt meets the first one's store.
_FRESH_STORE = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}


# As on real nodes, where each rank imports on cores of its own.
_CORE_EACH = min(len(os.sched_getaffinity(0)), 8)


def _all_reduce() -> list[str]:
    return [f"{torch_bin()}/python", f"{PROGRAMS}/all_reduce.py"]


def _launchers(ranks: int, *flags: str) -> dict[str, list[str]]:
    flags = (f"--nproc-per-node={ranks}", *flags, "--no-python")
    start = ["env", f"RANKS={ranks}"]
    ft_launcher = [f"{bin_of('ft-launcher')}/ft_launcher", "--ignore-missing-fault-tol-cfg"]
    return {
        "dlrun --preload=auto": [*start, "dlrun", "--preload=auto", *flags],
        "dlrun": [*start, "dlrun", *flags],
        "torchrun": [*start, *torchrun("--standalone", *flags)],
        "ft_launcher": [*start, *ft_launcher, "--standalone", *flags],
    }


def _bare_import(host: Sandbox, python: str, imports: str) -> Measurement:
    return timed(host, [python, "-c", f"{imports}; print('imported', flush=True)"], "imported")


def torch_start(build: Path) -> Iterator[Comparison]:
    with one_host(build) as host:

        def sides(ranks: int, until: str) -> dict[str, Measurement]:
            launchers = _launchers(ranks).items()
            return {name: timed(host, [*words, *_all_reduce()], until) for name, words in launchers}

        bare = _bare_import(host, _all_reduce()[0], "import torch, torch.distributed")
        yield Comparison(
            f"{_CORE_EACH} torch ranks with a core each, to a finished all-reduce",
            {**sides(_CORE_EACH, "reduced"), "one bare import": bare},
            [Target("one bare import", 1.15)],
            runs=5,
        )
        yield Comparison("the same, to the launcher's exit", sides(_CORE_EACH, ""), [], runs=3)
        yield Comparison(
            "8 torch ranks, to a finished all-reduce",
            sides(8, "reduced"),
            [Target("torchrun", 1 / 4)],
            runs=2,
        )


def transformers_start(build: Path) -> Iterator[Comparison]:
    python, script = f"{bin_of('trainers')}/python", f"{PROGRAMS}/fine_tune.py"
    source = (REPO / "tests/bench/programs/fine_tune.py").read_text().splitlines()
    imports = "; ".join(line for line in source if line.startswith(("import ", "from ")))
    with one_host(build) as host:
        sides = {
            name: timed(host, [*words, python, script], "trained")
            for name, words in _launchers(_CORE_EACH).items()
        }
        yield Comparison(
            f"{_CORE_EACH} ranks of the Hugging Face Trainer with a core each, to a finished step",
            {**sides, "one bare import": _bare_import(host, python, imports)},
            [Target("one bare import", 1.15)],
            runs=3,
        )


def opens(build: Path) -> Iterator[Comparison]:
    with one_host(build) as host:
        yield Comparison(
            "files that a node with 8 torch ranks tries to open",
            {
                name: program(host, "count_opens.py", *words, *_all_reduce())
                for name, words in _launchers(8).items()
            },
            [Target("torchrun", 1 / 6)],
            unit="calls",
            runs=2,
        )


def _recovery(cluster: Sandbox, command: list[str], ranks: int = 8) -> Measurement:
    """From the death that a rank notes, until the last rank is back."""
    variables = {**_FRESH_STORE, "RANKS": str(ranks)}

    def milliseconds() -> float:
        cluster.run("rm -f times", check=True)
        cluster.run([*command, f"{HOME}/times"], env=variables, timeout=300, check=True)
        notes = [line.split() for line in cluster.read("times").splitlines()]
        if [event for event, _ in notes] != ["death", *["again"] * ranks]:
            raise SandboxError(f"{command} did not restart {ranks} ranks once: {notes}")
        times = [float(time) for _, time in notes]
        return 1000 * (max(times) - times[0])

    return milliseconds


def restart_core_each(build: Path) -> Iterator[Comparison]:
    with one_host(build) as host:
        yield Comparison(
            f"from a rank's death to training again: {_CORE_EACH} ranks with a core each",
            {
                name: _recovery(host, [*words, *_all_reduce()], _CORE_EACH)
                for name, words in _launchers(_CORE_EACH, "--max-restarts=1").items()
            },
            [Target("torchrun", 1 / 10)],
            runs=3,
        )


def restart(build: Path) -> Iterator[Comparison]:
    config = Config(gpus=[4, 4], plugin=Plugin(build / "spank_dl.so"), shares={"build": build})
    two_nodes = ["srun", "-N2", "--gpus-per-node=4"]
    meeting = ["--nnodes=2", "--nproc-per-node=4", "--rdzv-backend=c10d", "--rdzv-endpoint=n1"]
    once = ["--max-restarts=1", "--no-python"]
    places = {
        "dlrun, 1 x 8": ([*DLRUN, *once], "--preload=torch", [*torchrun(), *once]),
        "dlrun, 2 x 4": (
            ["salloc", *two_nodes[1:], "dlrun", *once],
            "--preload=torch",
            [*two_nodes, *torchrun(*meeting), *once],
        ),
        "srun, 2 x 4": (
            [*two_nodes, "--dl-framework=torch", "--dl-max-restarts=1"],
            "--dl-preload=torch",
            [*two_nodes, *torchrun(*meeting), *once],
        ),
    }
    with Sandbox(config) as cluster:
        for place, (ours, preload, peer) in places.items():
            for what, flags, words in (
                ("all ranks executed again", [], [f"{PROGRAMS}/die_once.sh"]),
                ("training again, with preload", [preload], _all_reduce()),
            ):
                yield Comparison(
                    f"from a rank's death to {what}: {place}",
                    {
                        "dlrun": _recovery(cluster, [*ours, *flags, *words]),
                        "torchrun": _recovery(cluster, [*peer, *words]),
                    },
                    [Target("torchrun", 1 / 10)],
                    runs=3,
                    settle=cluster.cancel_jobs,
                )
