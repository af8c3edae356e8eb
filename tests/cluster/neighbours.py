"""Loads a second SPANK plugin, neighbour.cpp, beside ours."""

from sandbox import BUILD
from sandbox.slurm import PLUGSTACK


def load_neighbour(cluster, *, first):
    lines = [cluster.read(PLUGSTACK), f"required {BUILD}/neighbour.so\n"]
    cluster.write(PLUGSTACK, "".join(reversed(lines) if first else lines), root=True)
