"""Fit a line with DistributedDataParallel. Nothing here knows about Slurm or dlrun.

Under Slurm: srun --dl-framework=torch -N4 --gpus-per-node=8 python torch_ddp.py
"""

import os
import socket
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

FEATURES = 8
SAMPLES_PER_RANK = 64
STEPS = 20


def main() -> None:
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
        dist.init_process_group("nccl")
    else:
        device = torch.device("cpu")
        dist.init_process_group("gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()

    # Each rank has its own data, so weights stay equal only if gradients are really exchanged.
    torch.manual_seed(rank)
    inputs = torch.randn(SAMPLES_PER_RANK, FEATURES, device=device)
    targets = inputs.sum(dim=1, keepdim=True)
    model = DistributedDataParallel(torch.nn.Linear(FEATURES, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 10, f"rank {rank}: the loss did not fall: {losses}"

    weights = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
    reports: list[tuple[str, list[float]]] = [("", [])] * world_size
    dist.all_gather_object(reports, (socket.gethostname(), weights))
    assert all(theirs == weights for _, theirs in reports), f"rank {rank}: weights differ"

    if rank == 0:
        hosts = {host for host, _ in reports}
        print(
            f"{world_size} ranks on {len(hosts)} hosts trained with {dist.get_backend()}: "
            f"loss {losses[0]:.3f} -> {losses[-1]:.3f}, equal weights on every rank"
        )
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
    # On a busy machine, Gloo's threads in PyTorch 2.13 can abort a Python that is shutting down.
    sys.stdout.flush()
    os._exit(0)
