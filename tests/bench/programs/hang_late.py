"""Fills the flight recorder, and then rank 17 stays away from a collective."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for _ in range(2000):
    dist.broadcast(torch.ones(1), 0)
if dist.get_rank() == 17:
    print("late", flush=True)
    time.sleep(1000)
dist.all_reduce(torch.ones(1))
