"""Accelerate and the Hugging Face Trainer join one world on CPUs, where by default they do not."""


def test_accelerator(run_example, python_of):
    output = run_example("accelerate", python_of("trainers"), "accelerate_loop.py")
    assert output == "2 ranks trained: equal weights\n"


def test_hugging_face_trainer(run_example, python_of):
    python, offline = python_of("trainers"), {"HF_HUB_OFFLINE": "1"}
    output = run_example("accelerate", python, "transformers_trainer.py", env=offline)
    assert "2 ranks took 128 of 256 samples each: equal weights\n" in output


def test_ranks_whose_gpus_torch_cannot_use_are_warned_of(cluster, python_of):
    line = "srun --dl-framework=accelerate -N2 --gpus-per-node=1"
    script = (
        "import torch, transformers; transformers.TrainingArguments().device;"
        "torch.optim.SGD(torch.nn.Linear(1, 1).parameters()).step();"
        "print(torch.distributed.is_initialized())"
    )
    result = cluster.run(f"{line} {python_of('trainers')} -c '{script}'", timeout=300, check=True)
    assert result.stdout == "True\nTrue\n"
    assert result.stderr.count("dlrun: warning: several ranks have made an optimizer") == 1
