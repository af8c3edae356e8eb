"""DistributedDataParallel that goes on from its last checkpoint. Nothing here knows about dlrun.

    srun --dl-framework=torch --dl-max-restarts=3 --dl-spares=1 -N5 --gpus-per-node=8 \\
        python torch_checkpoint.py /shared/run7/model.pt

All nodes must see the checkpoint's directory.
"""

import hashlib
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

FEATURES = 8
SAMPLES_PER_RANK = 64
STEPS = 30
STEPS_PER_CHECKPOINT = 5


def batch(step: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Depends on the step and the rank alone, so a step that is repeated sees the same data."""
    generator = torch.Generator().manual_seed(step * dist.get_world_size() + dist.get_rank())
    inputs = torch.randn(SAMPLES_PER_RANK, FEATURES, generator=generator).to(device)
    return inputs, inputs.sum(dim=1, keepdim=True)


def save(state: dict[str, object], path: Path) -> None:
    """A rank that dies halfway leaves the last checkpoint whole."""
    unfinished = path.with_suffix(".part")
    torch.save(state, unfinished)
    unfinished.replace(path)


def main(checkpoint: Path) -> None:
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
        dist.init_process_group("nccl")
    else:
        device = torch.device("cpu")
        dist.init_process_group("gloo")
    is_first = dist.get_rank() == 0

    torch.manual_seed(0)
    model = DistributedDataParallel(torch.nn.Linear(FEATURES, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    done = 0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]
    if is_first:
        print(f"starting after step {done}", flush=True)

    for step in range(done + 1, STEPS + 1):
        inputs, targets = batch(step, device)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
        if is_first and step % STEPS_PER_CHECKPOINT == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            save(state, checkpoint)

    if is_first:
        weights = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
        print(f"weights {hashlib.sha256(repr(weights).encode()).hexdigest()[:16]}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    # On a busy machine, Gloo's threads in PyTorch 2.13 can abort a Python that is shutting down.
    sys.stdout.flush()
    os._exit(0)
