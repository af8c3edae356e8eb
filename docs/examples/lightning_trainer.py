"""Fit a line with Lightning's Trainer, which is told nothing about devices, nodes or strategy.

Under Slurm: srun --dl-framework=lightning -N4 --gpus-per-node=8 python lightning_trainer.py
"""

import os

import lightning
import torch
from torch.utils.data import DataLoader

SAMPLES = 256


class Line(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)
        self.seen = 0

    def training_step(self, inputs: torch.Tensor) -> torch.Tensor:
        self.seen += len(inputs)
        return torch.nn.functional.mse_loss(self.layer(inputs), inputs.sum(dim=1, keepdim=True))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def on_train_end(self) -> None:
        # Each rank had its own samples, so weights are equal only if gradients were exchanged.
        assert (self.all_gather(self.layer.weight) == self.layer.weight).all(), "weights differ"
        ranks = self.trainer.world_size
        assert ranks == int(os.environ["WORLD_SIZE"]), "ranks trained alone"
        self.print(f"{ranks} ranks took {self.seen} of {SAMPLES} samples each: equal weights")


def main() -> None:
    trainer = lightning.Trainer(max_epochs=1, barebones=True)
    trainer.fit(Line(), DataLoader(torch.randn(SAMPLES, 8), batch_size=8))


if __name__ == "__main__":
    main()
