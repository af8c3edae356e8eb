"""Accelerate and the Hugging Face Trainer join one world on CPUs, where by default they do not."""


def test_accelerator(run_example, python_of):
    output = run_example("accelerate", python_of("trainers"), "accelerate_loop.py")
    assert output == "2 ranks trained: equal weights\n"


def test_hugging_face_trainer(run_example, python_of):
    python, offline = python_of("trainers"), {"HF_HUB_OFFLINE": "1"}
    output = run_example("accelerate", python, "transformers_trainer.py", env=offline)
    assert "2 ranks took 128 of 256 samples each: equal weights\n" in output
