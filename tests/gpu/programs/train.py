"""Usage: train.py cuda|cpu [crash]

Fits a line with DistributedDataParallel. With `crash`, the last rank dies in the first attempt.
"""

import json
import os
import sys


def main() -> None:
    was_forked = "torch" in sys.modules
    import torch
    import torch.distributed as dist

    attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    device, gpu = torch.device("cpu"), None
    if sys.argv[1] == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
        gpu = os.environ["DL_GPU_PCI"]
    dist.init_process_group("nccl" if gpu else "gloo")
    rank = dist.get_rank()

    # Each rank has its own data, so weights stay equal only if gradients are really exchanged.
    torch.manual_seed(rank)
    inputs = torch.randn(64, 8, device=device)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for step in range(20):
        if "crash" in sys.argv and (attempt, step, rank) == (0, 10, dist.get_world_size() - 1):
            os._exit(3)
        optimizer.zero_grad()
        loss = (model(inputs) - inputs.sum(dim=1, keepdim=True)).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    if not losses[-1] < losses[0] / 10:
        sys.exit(f"the loss did not fall: {losses}")

    weights = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
    report = {"rank": rank, "gpu": gpu, "backend": dist.get_backend(), "weights": weights}
    print(json.dumps({**report, "attempt": attempt, "was_forked": was_forked}), flush=True)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
    os._exit(0)  # On a busy machine, Gloo's threads can abort a Python that is shutting down.
