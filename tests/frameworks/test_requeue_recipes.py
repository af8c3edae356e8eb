"""Each recipe trains through three real time limits and a pre-emption."""

import pytest

from batch_jobs import PREEMPTION
from recipes import assert_weights_are_those_of_an_undisturbed_run


@pytest.mark.parametrize(
    ("recipe", "framework", "front_end", "is_wrapped"),
    [
        ("requeue_torch.py", "torch", "dlrun", True),
        ("requeue_transformers.py", "accelerate", "srun", False),
        ("requeue_lightning.py", "lightning", "srun", False),
    ],
    ids=["torch", "transformers", "lightning"],
)
def test_recipe(make_cluster, python_of, recipe, framework, front_end, is_wrapped):
    cluster = make_cluster(gpus=(0, 0), slurm_conf=PREEMPTION)
    assert_weights_are_those_of_an_undisturbed_run(
        cluster, python_of("trainers"), recipe, framework, 3, front_end, is_wrapped
    )
