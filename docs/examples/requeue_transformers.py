"""A Hugging Face Trainer that saves on SIGTERM, and goes on from there in the next allocation.

In a batch script:
    srun --dl-framework=accelerate --dl-requeue python requeue_transformers.py DIRECTORY [PAUSE]

All nodes must see the directory. A pause of some seconds in each step stands in for real work.
"""

import hashlib
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

STEPS = 600


class SaveOnSignal(TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.has_come = False
        signal.signal(signal.SIGTERM, self.note)

    def note(self, *_: object) -> None:
        self.has_come = True

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """The signal reaches the ranks at slightly different times, but all must stop together."""
        count = torch.tensor(int(self.has_come), device=args.device)
        if torch.distributed.is_initialized():
            torch.distributed.all_reduce(count)
        if count:
            control.should_save = control.should_training_stop = True


def last_whole_checkpoint(directory: str) -> str | None:
    """The Trainer writes trainer_state.json last."""
    states = Path(directory).glob("checkpoint-*/trainer_state.json")
    whole = [str(path.parent) for path in states]
    return max(whole, key=lambda name: int(name.rpartition("-")[2]), default=None)


class Line(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, pause: float) -> None:
        super().__init__()
        self.layer, self.pause = torch.nn.Linear(8, 1), pause

    def forward(self, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        time.sleep(self.pause)
        targets = inputs.square().sum(dim=1, keepdim=True)
        return {"loss": torch.nn.functional.mse_loss(self.layer(inputs), targets)}


def main(directory: str, pause: float) -> None:
    arguments = TrainingArguments(
        directory, max_steps=STEPS, learning_rate=0.001, save_steps=100, disable_tqdm=True
    )
    torch.manual_seed(0)
    model, samples = Line(pause), [{"inputs": row} for row in torch.randn(2048, 8)]
    trainer = Trainer(model, arguments, train_dataset=samples, callbacks=[SaveOnSignal()])
    checkpoint = last_whole_checkpoint(directory)
    if trainer.is_world_process_zero():
        print(f"starting after step {(checkpoint or '0').rpartition('-')[2]}")
    trainer.train(resume_from_checkpoint=checkpoint)

    weights = hashlib.sha256(repr(model.layer.weight.tolist()).encode()).hexdigest()[:16]
    if trainer.is_world_process_zero():
        print(f"weights after step {trainer.state.global_step}: {weights}")
    trainer.accelerator.end_training()


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]) if sys.argv[2:] else 0)
    # On a busy machine, Gloo's threads in PyTorch 2.13 can abort a Python that is shutting down.
    sys.stdout.flush()
    os._exit(0)
