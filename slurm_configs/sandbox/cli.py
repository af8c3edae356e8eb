"""Run one command in a sandbox of its own."""

import argparse
import os
import signal
import sys
from pathlib import Path

from .cluster import Sandbox
from .config import BUILD, CHECKOUT, HOME, SHARES, Config, Plugin, SandboxError

_USAGE_ERROR = 2
_OWN_FAILURE = 125


def _share(text: str) -> tuple[str, Path]:
    name, _, directory = text.partition("=")
    if not directory:
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=DIR")
    return name, Path(directory)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sandbox",
        description="Start a private Slurm cluster, run COMMAND on its head node as an ordinary "
        "user, and remove the cluster.",
        epilog=f"COMMAND starts in {HOME}, which all nodes share and which is lost at the end. "
        f"The checkout is at {CHECKOUT}, and {BUILD} is on PATH.",
    )
    add = parser.add_argument
    add("--nodes", type=int, default=4, metavar="N", help="compute nodes (4)")
    add("--gpus", type=int, default=8, metavar="N", help="stand-in GPUs on each node (8)")
    add("--plugin", type=Path, metavar="PATH", help="the SPANK plugin to load (none)")
    add("--required", action="store_true", help="list the plugin as required, not optional")
    add("--plugin-args", default="", metavar="'A=B ...'", help="its arguments in plugstack.conf")
    add("--slurm-conf", action="append", default=[], metavar="LINE", help="add to slurm.conf")
    add(
        "--share",
        action="append",
        default=[],
        type=_share,
        metavar="NAME=DIR",
        help=f"show DIR, read-only, at {SHARES}/NAME",
    )
    add("--path", action="append", default=[], metavar="DIR", help="put DIR first on PATH")
    add("command", nargs="*", metavar="-- COMMAND", help="what to run (a shell)")
    return parser


def _config(args: argparse.Namespace) -> Config:
    if not args.plugin and (args.required or args.plugin_args):
        raise SandboxError("--required and --plugin-args need --plugin PATH")
    return Config(
        gpus=[args.gpus] * args.nodes,
        plugin=Plugin(args.plugin, args.required, args.plugin_args) if args.plugin else None,
        slurm_conf=args.slurm_conf,
        shares=dict(args.share),
        path=args.path,
    )


def _run(config: Config, command: list[str]) -> int:
    with Sandbox(config) as sandbox:
        status = sandbox.spawn(
            command,
            env={"TERM": os.environ.get("TERM", "dumb")},
            stdin=None,
            stdout=None,
            stderr=None,
            start_new_session=False,
        ).wait()
    return 128 - status if status < 0 else status


def main() -> int:
    args = _parser().parse_args()
    failure = _USAGE_ERROR
    try:
        config = _config(args)
        failure = _OWN_FAILURE
        return _run(config, args.command or ["bash"])
    except SandboxError as error:
        print(f"dlrun: sandbox: {error}", file=sys.stderr)
        return failure
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
