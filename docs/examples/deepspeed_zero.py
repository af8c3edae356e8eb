"""Fit a line with DeepSpeed's ZeRO, stage 1. It needs neither MPI nor a host file.

Under Slurm: srun --dl-framework=deepspeed -N4 --gpus-per-node=8 python deepspeed_zero.py
"""

import deepspeed
import torch
import torch.distributed as dist

CONFIG = {"train_micro_batch_size_per_gpu": 64, "zero_optimization": {"stage": 1}}


def main() -> None:
    # On CPUs, DeepSpeed would first compile an extension that this training does not use.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

    layer = torch.nn.Linear(8, 1)
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.1)
    engine, *_ = deepspeed.initialize(model=layer, optimizer=optimizer, config=CONFIG)

    # Each rank has its own data and updates its own part of the weights.
    torch.manual_seed(dist.get_rank())
    inputs = torch.randn(64, 8, device=engine.device)
    losses = []
    for _ in range(20):
        loss = torch.nn.functional.mse_loss(engine(inputs), inputs.sum(dim=1, keepdim=True))
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2, f"the loss did not fall: {losses}"

    weights = [torch.empty_like(layer.weight) for _ in range(dist.get_world_size())]
    dist.all_gather(weights, layer.weight.detach())
    assert all(theirs.equal(layer.weight) for theirs in weights), "weights differ"
    if dist.get_rank() == 0:
        print(f"{len(weights)} ranks trained: equal weights")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
