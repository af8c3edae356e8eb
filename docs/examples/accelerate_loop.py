"""Fit a line with Accelerate. It needs neither `accelerate launch` nor `accelerate config`.

Under Slurm: srun --dl-framework=accelerate -N4 --gpus-per-node=8 python accelerate_loop.py
"""

import os

import torch
from accelerate import Accelerator


def main() -> None:
    accelerator = Accelerator()
    layer = torch.nn.Linear(8, 1)
    model, optimizer = accelerator.prepare(layer, torch.optim.SGD(layer.parameters(), lr=0.1))

    # Each rank has its own data, so weights stay equal only if gradients are really exchanged.
    torch.manual_seed(accelerator.process_index)
    inputs = torch.randn(64, 8, device=accelerator.device)
    for _ in range(20):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(dim=1, keepdim=True))
        accelerator.backward(loss)
        optimizer.step()

    weights = accelerator.gather(layer.weight.detach())
    assert len(weights) == int(os.environ["WORLD_SIZE"]), "ranks trained alone"
    assert (weights == layer.weight).all(), "weights differ"
    if accelerator.is_main_process:
        print(f"{len(weights)} ranks trained: equal weights")
    accelerator.end_training()


if __name__ == "__main__":
    main()
