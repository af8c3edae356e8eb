"""A Lightning Trainer that saves on SIGUSR1, and goes on from there in the next allocation.

In a batch script:
    srun --dl-framework=lightning --dl-requeue python requeue_lightning.py DIRECTORY [PAUSE]

All nodes must see the directory. A pause of some seconds in each step stands in for real work.
"""

import hashlib
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import lightning
import torch

STEPS = 600
STEPS_PER_CHECKPOINT = 100


class SaveOnSignal(lightning.Callback):  # type: ignore[misc]
    """Saves between two steps. Lightning's own handler saves wherever the signal finds it."""

    def __init__(self, checkpoint: Path) -> None:
        self.checkpoint, self.has_come = checkpoint, False

    def on_train_start(self, *_: object) -> None:
        for number in (signal.SIGUSR1, signal.SIGTERM):
            signal.signal(number, self.note)

    def note(self, *_: object) -> None:
        self.has_come = True

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: object) -> None:
        # The signal reaches the ranks at slightly different times, but all must stop together.
        trainer.should_stop = trainer.strategy.reduce_boolean_decision(self.has_come, all=False)
        if trainer.should_stop or trainer.global_step % STEPS_PER_CHECKPOINT == 0:
            trainer.save_checkpoint(self.checkpoint)


class Batches:
    """Lightning resumes within an epoch only if the loader has a state, as StatefulDataLoader's."""

    def __init__(self, trainer: lightning.Trainer) -> None:
        self.trainer, self.done = trainer, 0

    def __len__(self) -> int:
        return STEPS

    def __iter__(self) -> Iterator[torch.Tensor]:
        while self.done < STEPS:
            self.done += 1
            seed = self.done * self.trainer.world_size + self.trainer.global_rank
            yield torch.randn(16, 8, generator=torch.Generator().manual_seed(seed))

    def state_dict(self) -> dict[str, int]:
        return {"done": self.done}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.done = state["done"]


class Line(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self, pause: float) -> None:
        super().__init__()
        self.layer, self.pause = torch.nn.Linear(8, 1), pause

    def on_train_start(self) -> None:
        self.print(f"starting after step {self.global_step}")

    def training_step(self, inputs: torch.Tensor) -> torch.Tensor:
        time.sleep(self.pause)
        targets = inputs.square().sum(dim=1, keepdim=True)
        return torch.nn.functional.mse_loss(self.layer(inputs), targets)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.001, momentum=0.9)


def main(checkpoint: Path, pause: float) -> None:
    torch.manual_seed(0)
    model = Line(pause)
    trainer = lightning.Trainer(
        max_steps=STEPS,
        callbacks=[SaveOnSignal(checkpoint)],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, Batches(trainer), ckpt_path=checkpoint if checkpoint.exists() else None)
    weights = hashlib.sha256(repr(model.layer.weight.tolist()).encode()).hexdigest()[:16]
    if trainer.is_global_zero:
        print(f"weights after step {trainer.global_step}: {weights}")


if __name__ == "__main__":
    main(Path(sys.argv[1], "last.ckpt"), float(sys.argv[2]) if sys.argv[2:] else 0)
    # On a busy machine, Gloo's threads in PyTorch 2.13 can abort a Python that is shutting down.
    sys.stdout.flush()
    os._exit(0)
