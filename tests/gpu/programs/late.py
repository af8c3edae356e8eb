"""Usage: late.py cuda|cpu DLRUN

The last rank is late for the sixth all_reduce, and meanwhile inspects its own job.
"""

import json
import os
import subprocess
import sys
import time

import torch
import torch.distributed as dist

on_gpu = sys.argv[1] == "cuda"
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
if on_gpu:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if on_gpu else "gloo")
tensor, answer = torch.ones(1024, device=device), None
for number in range(1, 7):
    if number == 6 and dist.get_rank() == dist.get_world_size() - 1:
        time.sleep(4)
        line = [sys.argv[2], "--inspect", os.environ["TORCHELASTIC_RUN_ID"], "--json"]
        answer = json.loads(subprocess.check_output(line))
    dist.all_reduce(tensor)
    tensor[0].item()
print(json.dumps({"rank": dist.get_rank(), "answer": answer}), flush=True)
dist.barrier()
dist.destroy_process_group()
os._exit(0)  # On a busy machine, Gloo's threads can abort a Python that is shutting down.
