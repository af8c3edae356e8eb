"""One step of the Hugging Face Trainer on a small GPT-2, with the imports of a usual script."""

import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

tokens = torch.randint(100, (64, 16))
with tempfile.TemporaryDirectory() as directory:
    config = GPT2Config(
        vocab_size=100, n_embd=32, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    )
    arguments = TrainingArguments(
        directory, max_steps=1, use_cpu=True, save_strategy="no", disable_tqdm=True
    )
    samples = [{"input_ids": each, "labels": each} for each in tokens]
    Trainer(GPT2LMHeadModel(config), arguments, train_dataset=samples).train()
print("trained", flush=True)
torch.distributed.barrier()
torch.distributed.destroy_process_group()
