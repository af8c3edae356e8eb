"""Fit a line with the Hugging Face Trainer.

Under Slurm: srun --dl-framework=accelerate -N4 --gpus-per-node=8 python transformers_trainer.py
"""

import os

import torch
from transformers import Trainer, TrainingArguments

SAMPLES = 256


class Line(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)
        self.seen = 0

    def forward(self, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        self.seen += len(inputs)
        targets = inputs.sum(dim=1, keepdim=True)
        return {"loss": torch.nn.functional.mse_loss(self.layer(inputs), targets)}


def main() -> None:
    arguments = TrainingArguments(num_train_epochs=1, learning_rate=0.1, save_strategy="no")
    model = Line()
    samples = [{"inputs": row} for row in torch.randn(SAMPLES, 8)]
    trainer = Trainer(model, arguments, train_dataset=samples)
    trainer.train()

    # Each rank had its own samples, so weights are equal only if gradients were exchanged.
    accelerator = trainer.accelerator
    weights = accelerator.gather(model.layer.weight.detach())
    assert len(weights) == int(os.environ["WORLD_SIZE"]), "ranks trained alone"
    assert (weights == model.layer.weight).all(), "weights differ"
    if accelerator.is_main_process:
        print(f"{len(weights)} ranks took {model.seen} of {SAMPLES} samples each: equal weights")
    accelerator.end_training()


if __name__ == "__main__":
    main()
