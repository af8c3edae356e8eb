"""A rank that sums over all ranks. Given a file, it notes the time there, and rank 1 dies once."""

import os
import sys
import time

import torch
import torch.distributed as dist


def note(event: str) -> None:
    with open(sys.argv[1], "a") as file:
        print(event, time.time(), file=file)


dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
if total.item() != 8:
    sys.exit(f"{total.item()} ranks, not 8")
if len(sys.argv) == 1:
    print("reduced", flush=True)
elif os.environ["TORCHELASTIC_RESTART_COUNT"] != "0":
    note("again")
elif dist.get_rank() == 1:
    time.sleep(1)
    note("death")
    os.kill(os.getpid(), 9)
dist.barrier()
dist.destroy_process_group()
