"""A real Slurm cluster in private namespaces, with stand-in GPUs. Needs root.

with Sandbox(Config(gpus=(8, 8), plugin=Plugin(Path("build/spank_dl.so")))) as cluster:
    print(cluster.run("srun -N2 hostname").stdout)
"""

from .cluster import Sandbox
from .config import BUILD, CHECKOUT, HEAD, HOME, SHARES, USER, Config, Plugin, SandboxError
from .slurm import installed_version as slurm_version

__all__ = [
    "BUILD",
    "CHECKOUT",
    "HEAD",
    "HOME",
    "SHARES",
    "USER",
    "Config",
    "Plugin",
    "Sandbox",
    "SandboxError",
    "slurm_version",
]
