"""Loads a second SPANK plugin, second_plugin.cpp, beside ours."""

from sandbox import BUILD
from sandbox.slurm import PLUGSTACK


def load_second_plugin(cluster, *, first):
    lines = [cluster.read(PLUGSTACK), f"required {BUILD}/second_plugin.so\n"]
    cluster.write(PLUGSTACK, "".join(reversed(lines) if first else lines), root=True)
