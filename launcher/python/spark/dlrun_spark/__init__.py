"""A drop-in for pyspark.ml.torch.distributor.TorchDistributor that launches through dlrun.

Spark still chooses the executors and their GPUs, and carries the logs. Each barrier task then
runs dlrun as one node of the job.
"""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

from pyspark import cloudpickle
from pyspark.ml.torch import distributor

from . import _launch

__all__ = ["TorchDistributor"]

# It travels with the task, so that only the driver needs this package.
cloudpickle.register_pickle_by_value(_launch)


class TorchDistributor(distributor.TorchDistributor):  # type: ignore[misc]
    """Takes the arguments of Spark's class, and `flags` for dlrun, such as ["--label"].

    `run` returns rank 0's value for a function, and None for a file. If the training fails it
    raises, with dlrun's report of the rank that failed.
    """

    def __init__(
        self,
        num_processes: int = 1,
        local_mode: bool = True,
        use_gpu: bool = True,
        *,
        flags: Sequence[str] = (),
    ) -> None:
        if isinstance(flags, str):
            raise TypeError(f"dlrun: flags takes a list of words; give {flags.split()}")
        super().__init__(num_processes, local_mode, use_gpu)
        self._flags = list(flags)

    def run(self, train_object: Callable[..., Any] | str, *args: Any, **kwargs: Any) -> Any:
        """Run a function, or the Python file at a path that every executor has, on all ranks."""
        launcher = _launch.Launcher(self._flags, secrets.token_hex(32), self.is_spark_local_master)
        if isinstance(train_object, str):
            if kwargs:
                raise ValueError("dlrun: a file takes no keyword arguments; give them as words")
            program = [train_object, *map(str, args)]

            def task(params: _launch.Params, _name: str) -> Any:
                launcher.run_python(params, program)
        else:

            def task(params: _launch.Params, _name: str) -> Any:
                return launcher.call(params, lambda: train_object(*args, **kwargs))

        # Given a name in place of a function, Spark adds no wrapper of its own around the task.
        return self._run("dlrun", task)
