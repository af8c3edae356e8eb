"""DistributedDataParallel that saves on SIGTERM, and goes on from there in the next allocation.

In a batch script: srun --dl-framework=torch --dl-requeue python requeue_torch.py DIRECTORY [PAUSE]

All nodes must see the directory. A pause of some seconds in each step stands in for real work.
"""

import hashlib
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

STEPS = 600
STEPS_PER_CHECKPOINT = 100


class SaveRequest:
    def __init__(self, device: torch.device) -> None:
        self.device, self.has_come = device, False
        signal.signal(signal.SIGTERM, self.note)

    def note(self, *_: object) -> None:
        self.has_come = True

    def has_reached_any_rank(self) -> bool:
        """The signal reaches the ranks at slightly different times, but all must stop together."""
        count = torch.tensor(int(self.has_come), device=self.device)
        dist.all_reduce(count)
        return bool(count)


def main(checkpoint: Path, pause: float) -> None:
    has_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if has_gpu else "cpu")
    if has_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if has_gpu else "gloo")
    rank, request = dist.get_rank(), SaveRequest(device)

    torch.manual_seed(0)
    model = DistributedDataParallel(torch.nn.Linear(8, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    step = 0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        step = state["step"]
    if rank == 0:
        print(f"starting after step {step}")

    must_stop = False
    while step < STEPS and not must_stop:
        step += 1
        torch.manual_seed(step * dist.get_world_size() + rank)  # A step always has the same data.
        inputs = torch.randn(16, 8).to(device)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), inputs.square().sum(1, keepdim=True)).backward()
        optimizer.step()
        time.sleep(pause)
        must_stop = request.has_reached_any_rank()
        if rank == 0 and (must_stop or step % STEPS_PER_CHECKPOINT == 0):
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save(state, checkpoint.with_suffix(".part"))
            checkpoint.with_suffix(".part").replace(checkpoint)  # It is whole, or not there.

    if rank == 0:
        weights = hashlib.sha256(repr(model.module.weight.tolist()).encode()).hexdigest()[:16]
        print(f"weights after step {step}: {weights}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    main(Path(sys.argv[1], "last.pt"), float(sys.argv[2]) if sys.argv[2:] else 0)
    # On a busy machine, Gloo's threads in PyTorch 2.13 can abort a Python that is shutting down.
    sys.stdout.flush()
    os._exit(0)
