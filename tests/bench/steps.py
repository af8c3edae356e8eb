"""What is measured. A row is a context manager that sets up one comparison."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandbox import Config, Plugin, Sandbox, SandboxError

from .binding import bound_step, plan_h200
from .harness import Comparison


@contextmanager
def step_launch(build: Path) -> Iterator[Comparison]:
    """The peer's cluster has no plugin, so the cost of loading it counts too."""
    request = ["-N4", "--gpus-per-node=8"]
    ours = ["srun", "--dl-framework=torch", *request]
    peer = ["srun", "--ntasks-per-node=8", *request]
    with Sandbox(Config(plugin=Plugin(build / "spank_dl.so"))) as loaded, Sandbox() as bare:
        for cluster, srun in ((loaded, ours), (bare, peer)):
            tasks = len(cluster.run([*srun, "hostname"], check=True).stdout.split())
            if tasks != 32:
                raise SandboxError(f"`{' '.join(srun)}` started {tasks} tasks, not 32")

        def settle() -> None:
            # A job that finds the last one still completing waits for the scheduler.
            loaded.cancel_jobs()
            bare.cancel_jobs()

        yield Comparison(
            name="a 4 x 8 step of /bin/true",
            ours=lambda: loaded.run([*ours, "/bin/true"], check=True),
            peer_name="bare srun",
            peer=lambda: bare.run([*peer, "/bin/true"], check=True),
            target=1.15,
            settle=settle,
        )


ROWS = {"step-launch": step_launch, "bound-step": bound_step, "plan-h200": plan_h200}
