"""How soon real ranks train, at the start and after a death."""

from collections.abc import Iterator
from pathlib import Path

from sandbox import HOME, Config, Plugin, Sandbox, SandboxError

from .harness import Comparison, Measurement, Target
from .setting import DLRUN, PROGRAMS, one_host, timed, torch_bin, torchrun

# Without it, torchrun's second attempt meets the first one's store.
_FRESH_STORE = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}


def _all_reduce() -> list[str]:
    return [f"{torch_bin()}/python", f"{PROGRAMS}/all_reduce.py"]


def torch_start(build: Path) -> Iterator[Comparison]:
    launchers = {
        "dlrun --preload": [*DLRUN, "--preload=torch"],
        "dlrun": DLRUN,
        "torchrun": [*torchrun(), "--no-python"],
    }
    with one_host(build) as host:
        yield Comparison(
            "8 torch ranks, from the start to a finished all-reduce",
            {k: timed(host, [*v, *_all_reduce()], until="reduced") for k, v in launchers.items()},
            [Target("torchrun", 1 / 4)],
            runs=3,
        )


def _recovery(cluster: Sandbox, command: list[str]) -> Measurement:
    """From the death that a rank notes, until the last of the eight is back."""

    def milliseconds() -> float:
        cluster.run("rm -f times", check=True)
        cluster.run([*command, f"{HOME}/times"], env=_FRESH_STORE, timeout=300, check=True)
        notes = [line.split() for line in cluster.read("times").splitlines()]
        if [event for event, _ in notes] != ["death", *["again"] * 8]:
            raise SandboxError(f"{command} did not restart 8 ranks once: {notes}")
        times = [float(time) for _, time in notes]
        return 1000 * (max(times) - times[0])

    return milliseconds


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
            for what, flags, program in (
                ("all ranks executed again", [], [f"{PROGRAMS}/die_once.sh"]),
                ("training again, with preload", [preload], _all_reduce()),
            ):
                yield Comparison(
                    f"from a rank's death to {what}: {place}",
                    {
                        "dlrun": _recovery(cluster, [*ours, *flags, *program]),
                        "torchrun": _recovery(cluster, [*peer, *program]),
                    },
                    [Target("torchrun", 1 / 10)],
                    runs=3,
                    settle=cluster.cancel_jobs,
                )
