"""Fit a line with Lightning Fabric, which is told nothing about devices, nodes or strategy.

Under Slurm: srun --dl-framework=lightning -N4 --gpus-per-node=8 python fabric_loop.py
"""

import os

import lightning
import torch


def main() -> None:
    fabric = lightning.Fabric()
    fabric.launch()
    layer = torch.nn.Linear(8, 1)
    model, optimizer = fabric.setup(layer, torch.optim.SGD(layer.parameters(), lr=0.1))

    # Each rank has its own data, so weights stay equal only if gradients are really exchanged.
    torch.manual_seed(fabric.global_rank)
    inputs = torch.randn(64, 8, device=fabric.device)
    for _ in range(20):
        optimizer.zero_grad()
        fabric.backward(torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True)))
        optimizer.step()

    assert fabric.world_size == int(os.environ["WORLD_SIZE"]), "ranks trained alone"
    assert (fabric.all_gather(layer.weight) == layer.weight).all(), "weights differ"
    if fabric.is_global_zero:
        print(f"{fabric.world_size} ranks trained: equal weights")


if __name__ == "__main__":
    main()
