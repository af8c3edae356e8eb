"""A rank's Accelerate settings are those that the real `accelerate launch` gives."""

import json
from pathlib import Path

import pytest
from examples import TIMEOUT

COMMON = """\
compute_environment: LOCAL_MACHINE
machine_rank: 0
main_training_function: main
num_machines: 1
num_processes: 2
use_cpu: false
"""
CONFIGS = {
    "bf16": "distributed_type: MULTI_GPU\nmixed_precision: bf16\ngpu_ids: all\n",
    "single": "distributed_type: 'NO'\nmixed_precision: fp16\ndebug: true\n",
    "fsdp": """\
distributed_type: FSDP
mixed_precision: bf16
dynamo_config: {dynamo_backend: INDUCTOR}
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_transformer_layer_cls_to_wrap: LlamaDecoderLayer
  fsdp_reshard_after_forward: true
  fsdp_offload_params: true
  fsdp_state_dict_type: SHARDED_STATE_DICT
""",
    "deepspeed": """\
distributed_type: DEEPSPEED
mixed_precision: bf16
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: true
  gradient_accumulation_steps: 4
  gradient_clipping: 0.5
  offload_optimizer_device: cpu
""",
}
SETTINGS = """
import json, os
names = [name for name in os.environ if name.startswith(("ACCELERATE_", "FSDP_", "PARALLELISM_"))]
os.write(1, f"settings {json.dumps({name: os.environ[name] for name in names})}\\n".encode())
"""


def settings_in(result):
    lines = [line.partition("settings ")[2] for line in result.stdout.splitlines()]
    return [json.loads(line) for line in lines if line]


@pytest.fixture
def run(cluster, python_of):
    cluster.write("settings.py", SETTINGS)
    path = f"PATH={Path(python_of('trainers')).parent}:$PATH"
    return lambda line, **options: cluster.run(f"{path} {line}", timeout=TIMEOUT, **options)


@pytest.mark.parametrize("kind", CONFIGS)
def test_the_settings_equal_those_of_accelerate_launch(cluster, run, kind):
    cluster.write("config.yaml", COMMON + CONFIGS[kind])
    real = settings_in(run("accelerate launch --config_file config.yaml settings.py", check=True))
    assert real[0]["ACCELERATE_MIXED_PRECISION"] in CONFIGS[kind]
    srun = "srun -N2 --dl-framework=accelerate --dl-accelerate-config=config.yaml python"
    for launch in (srun, "dlrun --nproc-per-node=2 --config_file config.yaml"):
        result = run(f"{launch} settings.py", check=True)
        assert settings_in(result) == [real[0]] * 2
        assert "accelerate-config" not in result.stderr


def test_the_jobs_size_and_master_are_ours(cluster, run):
    elsewhere = "main_process_ip: elsewhere\nmain_process_port: 1\ngpu_ids: 6,7\nnum_machines: 8\n"
    kept = COMMON.replace("num_machines: 1\n", "").replace("processes: 2", "processes: 64")
    cluster.write("config.yaml", kept + elsewhere + CONFIGS["deepspeed"])
    srun = "srun -N2 -w n1,n2 --gpus-per-node=2 --dl-framework=accelerate"
    program = (
        "sh -c 'echo $WORLD_SIZE $MASTER_ADDR $CUDA_VISIBLE_DEVICES $ACCELERATE_USE_DEEPSPEED'"
    )
    result = run(f"{srun} --dl-accelerate-config=config.yaml {program}", check=True)
    assert result.stdout == "4 n1 0,1 true\n" * 4
    assert result.stderr.count("num_processes is 64 there, but this job's count is 4") == 1
    assert result.stderr.count("gpu_ids has no effect") == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (COMMON + "distributed_type: FSDP\nmixed_precison: bf16\n", "mixed_precison"),
        (COMMON + "distributed_type: XLA\n", "only `accelerate launch` can start the job"),
        ("distributed_type: [", "Accelerate cannot use it: ParserError"),
    ],
)
def test_a_bad_file_starts_no_rank(cluster, run, text, message):
    cluster.write("config.yaml", text)
    result = run("dlrun --max-restarts=2 --config_file=config.yaml settings.py")
    assert (result.returncode, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert line.startswith("dlrun: --accelerate-config=config.yaml: ")
    assert message in line
