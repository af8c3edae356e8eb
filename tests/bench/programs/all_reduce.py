"""A rank that sums over all ranks. Given a file, it notes the time there, and rank 1 dies once."""

import os
import sys
import time

import torch
import torch.distributed as dist


def note(event: str) -> None:
    with open(sys.argv[1], "a") as file:
        print(event, time.time(), file=file)


# torchrun counts restarts for each node, so its count does not tell.
is_restart = len(sys.argv) > 1 and os.path.exists(sys.argv[1])
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
if total.item() != int(os.environ["RANKS"]):
    sys.exit(f"{total.item()} ranks, not {os.environ['RANKS']}")
if len(sys.argv) == 1:
    print("reduced", flush=True)
elif is_restart:
    note("again")
elif dist.get_rank() == 1:
    time.sleep(1)
    note("death")
    os.kill(os.getpid(), 9)
dist.barrier()
dist.destroy_process_group()
