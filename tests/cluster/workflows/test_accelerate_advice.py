"""Nobody leaves `accelerate launch` without hearing of its config file."""

import pytest

NOTICE = "Accelerate's default config is not read"


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("srun --dl-framework=accelerate", "--dl-accelerate-config=FILE"),
        ("salloc --gpus=2 dlrun", " --accelerate-config=FILE"),
    ],
)
def test_the_refusal_of_accelerate_launch_says_how_to_keep_the_settings(cluster, line, flag):
    result = cluster.run(f"{line} accelerate launch --config_file fsdp.yaml train.py")
    assert result.returncode == 2
    assert flag in result.stderr


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("srun -N2 --dl-framework=accelerate true", 1),
        ("srun -N2 --dl-framework=accelerate --dl-supervise true", 1),
        ("srun -N2 --dl-framework=accelerate --dl-accelerate-config=none true", 0),
        ("srun -N2 --dl-framework=torch python3 trainer.py", 1),
        ("dlrun trainer.py", 1),
        ("dlrun plain.py", 0),
    ],
)
def test_a_default_config_that_is_ignored_gets_a_notice(cluster, line, count):
    file = cluster.write("hub/accelerate/default_config.yaml", "mixed_precision: bf16\n")
    cluster.write("trainer.py", "if False:\n    from transformers import Trainer\n")
    cluster.write("plain.py", "print('no transformers here')")
    stderr = cluster.run(f"HF_HOME=~/hub {line}", check=True).stderr
    assert stderr.count(NOTICE) == stderr.count(f"accelerate-config={file},") == count
    assert NOTICE not in cluster.run(line, check=True).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--config_file=absent.yaml", "--accelerate-config=absent.yaml: there is no such file on"),
        ("--config_file=/etc/hosts", "has no module accelerate; activate the script's environment"),
        ("--mixed_precision bf16", "is a flag of accelerate launch; put such settings in a file"),
        ("--config_file=/etc/hosts --framework=jax", "--accelerate-config means nothing to jax"),
    ],
)
def test_bad_input(cluster, words, message):
    result = cluster.run(f"dlrun {words} echo ran")
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
