"""Real DDP, or a pipeline, whose steps take 50 ms give or take 5%: MODEL SEED.

The work is sleep, so that several ranks fit on two cores. The file `slow-SEED` holds the rank that
is to be slower, and by what share.
"""

import random
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
kind, seed, rank = sys.argv[1], sys.argv[2], dist.get_rank()
chance = random.Random(f"{seed}/{rank}")


def forward(seconds):
    time.sleep(seconds * chance.gauss(1, 0.05))


def augment():
    slow_rank, share = Path(f"slow-{seed}").read_text().split()
    if rank == int(slow_rank):
        time.sleep(0.05 * float(share))


def data_parallel():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    print("training", flush=True)
    while True:
        augment()
        forward(0.05)
        model(torch.ones(8)).sum().backward()


def pipeline():
    """Two replicas of two stages, of which the second has half as much again to do."""
    replicas = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
    tensor = torch.ones(8)
    print("training", flush=True)
    while True:
        if rank >= 2:
            dist.recv(tensor, rank - 2)
        augment()
        forward(0.02 if rank < 2 else 0.03)
        if rank < 2:
            dist.send(tensor, rank + 2)
        dist.all_reduce(torch.ones(8), group=replicas)
        dist.all_reduce(torch.ones(1))


{"ddp": data_parallel, "pipeline": pipeline}[kind]()
