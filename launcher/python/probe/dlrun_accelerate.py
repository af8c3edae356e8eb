"""Finds the variables that `accelerate launch` would give its ranks: CONFIG_FILE WORLD_SIZE.

It runs the installed Accelerate's own launch command, and stops it where it would start them. So
the file means here what it means to that release. supervise/agent/accelerate_settings.cpp reads
the answer.
"""

import json
import os
import subprocess
import sys
from typing import Any

_SCRIPT = "dlrun-stands-in-for-the-script.py"

# dlrun chooses the master, and each rank's CPUs and threads.
_OURS = ("MASTER_", "OMP_NUM_THREADS", "KMP_")

# A launch of one node, so that Accelerate asks no other host. Port 0 is any free one.
_PLACEMENT = ("--num_machines=1", "--machine_rank=0", "--main_process_port=0", "--gpu_ids=all")


class _RefusedError(Exception):
    """The file cannot be used, for the reason given."""


class _Started(BaseException):
    """Carries the ranks' environment out of Accelerate, past its handlers for errors."""


def main() -> None:
    answer: dict[str, object]
    try:
        answer = _translate(sys.argv[1], int(sys.argv[2]))
    except _RefusedError as refusal:
        answer = {"error": str(refusal)}
    except Exception as error:
        text = " ".join(str(error).split())
        answer = {"error": f"Accelerate cannot use it: {type(error).__name__}: {text:.600}"}
    print("\ndlrun-accelerate", json.dumps(answer), flush=True)
    os._exit(0)  # Unloading PyTorch would take a good part of a second.


def _translate(file: str, world_size: int) -> "dict[str, object]":
    if not os.path.isfile(file):
        raise _RefusedError(f"there is no such file on {os.uname().nodename}, in {os.getcwd()}")
    try:
        from accelerate.commands.config.config_args import load_config_from_file
    except ModuleNotFoundError as error:
        raise _RefusedError(
            f"{sys.executable} has no module {error.name}; activate the script's environment "
            "first, or name its Python in PYTHON_EXEC"
        ) from None
    config = load_config_from_file(file)
    _refuse_other_starters(config)
    return {"variables": _variables(file, world_size), "notices": _overruled(config, world_size)}


def _refuse_other_starters(config: Any) -> None:
    for key, value in (("compute_environment", "AMAZON_SAGEMAKER"), ("distributed_type", "XLA")):
        if getattr(config, key) == value:
            raise _RefusedError(f"with {key}: {value}, only `accelerate launch` can start the job")


def _overruled(config: Any, world_size: int) -> "list[str]":
    notices = []
    if config.num_processes not in (world_size, -1, None):
        notices.append(
            f"num_processes is {config.num_processes} there, but this job's count is {world_size}; "
            "the global batch size follows the job"
        )
    if config.gpu_ids not in (None, "all"):
        notices.append("gpu_ids has no effect, since each rank gets one of the job's GPUs")
    return notices


def _variables(file: str, world_size: int) -> "dict[str, str]":
    import torch.distributed.run
    from accelerate.commands import launch

    def instead_of_torchrun(*_: object) -> None:
        raise _Started(dict(os.environ))

    start_process = subprocess.Popen.__init__

    def instead_of_the_script(self: Any, args: Any, *more: Any, **options: Any) -> None:
        if isinstance(args, list) and _SCRIPT in args:
            raise _Started(options["env"])
        start_process(self, args, *more, **options)

    torch.distributed.run.run = instead_of_torchrun
    subprocess.Popen.__init__ = instead_of_the_script  # type: ignore[method-assign]
    before = dict(os.environ)
    words = [f"--config_file={file}", f"--num_processes={world_size}", *_PLACEMENT, _SCRIPT]
    sys.argv[1:] = words  # Its parser looks there to tell given flags from defaults.
    try:
        launch.launch_command(launch.launch_command_parser().parse_args(words))
    except _Started as started:
        return {
            name: value
            for name, value in started.args[0].items()
            if before.get(name) != value and not name.startswith(_OURS)
        }
    raise _RefusedError("this release of Accelerate starts ranks in a way that dlrun does not know")
