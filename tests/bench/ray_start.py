"""How soon a Ray driver starts on four nodes."""

from collections.abc import Iterator
from pathlib import Path

from sandbox import Config, Plugin, Sandbox

from .harness import Comparison, Target
from .setting import bin_of, timed


def ray_start(build: Path) -> Iterator[Comparison]:
    plugin, shares = Plugin(build / "spank_dl.so"), {"build": build}
    config = Config(gpus=[2] * 4, plugin=plugin, shares=shares, path=[bin_of("ray")])
    step = ["-N4", "--gpus-per-node=2", "--cpus-per-task=2"]
    driver = ["python", "-c", "print('driving', flush=True)"]
    # It ends with `ray stop`, which kills by name. The sandbox's own process ids confine that.
    peer = [
        *("ray", "symmetric-run", "--address=n1:6379", "--min-nodes=4", "--num-cpus=2"),
        *("--num-gpus=2", "--disable-usage-stats", "--"),
    ]
    # Its workers fail when its head stops, after the driver has succeeded.
    ignoring_status = ["sh", "-c", 'RAY_AUTH_MODE=disabled srun --wait=1 "$@" || true', "sh"]
    with Sandbox(config) as cluster:
        yield Comparison(
            "from the command to the driver's start, on 4 nodes",
            {
                "srun": timed(cluster, ["srun", "--dl-framework=ray", *step, *driver], "driving"),
                "ray symmetric-run": timed(
                    cluster, [*ignoring_status, *step, *peer, *driver], "driving"
                ),
            },
            [Target("ray symmetric-run", 1, allowance=-4000)],
            runs=3,
            settle=cluster.cancel_jobs,
        )
