"""Rank 0 prints the median time of a DDP step, in microseconds."""

import os
import statistics
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
inputs, times = torch.ones(1024, 256), []
for _ in range(400):
    start = time.perf_counter()
    model(inputs).sum().backward()
    times.append(time.perf_counter() - start)
if dist.get_rank() == 0:
    print(1e6 * statistics.median(times), flush=True)
dist.barrier()
os._exit(0)  # On a busy machine, Gloo's threads can abort a Python that is shutting down.
