"""The shapes of ten public multi-node scripts, on 2 nodes with 4 GPUs each.

Each case has a project's way of asking Slurm, of finding the master and of calling its launcher,
in our own words. It runs with dlrun as that launcher, and with the plugin in its place.
"""

import re
from dataclasses import dataclass

import pytest

from conftest import BUILD
from sandbox import Config, Sandbox
from task_report import REPORT, TORCH, sbatch

FIRST = "$(scontrol show hostnames $SLURM_JOB_NODELIST | head -n1)"
ADDRESS = f"$(srun -N1 -n1 -w {FIRST} hostname -I | cut -d' ' -f1)"
EXPORTS = f"export MASTER_ADDR={FIRST} MASTER_PORT"
C10D = "--rdzv_backend c10d"


@dataclass
class Script:
    header: str
    setup: str
    launch: str
    """With {} for the launcher and the program."""
    flags: str


SCRIPTS = {
    "torchtitan": Script(
        "--ntasks=2 --gpus-per-task=4 --cpus-per-task=16",
        f"ip={ADDRESS}",
        "srun {}",
        f'--nnodes 2 --nproc_per_node 4 --rdzv_id 1 {C10D} --rdzv_endpoint "$ip:29500"',
    ),
    "PyTorch's DDP tutorial": Script(
        "--ntasks=2 --gpus-per-task=4 --cpus-per-task=4",
        f"ip={ADDRESS}; export LOGLEVEL=INFO",
        "srun {}",
        f"--nnodes 2 --nproc_per_node 4 --rdzv_id 2 {C10D} --rdzv_endpoint $ip:29500",
    ),
    "torchtune": Script(
        "--ntasks=2 --gpus-per-task=4 --cpus-per-task=12",
        f"ip={ADDRESS}; export TORCH_DIST_INIT_BARRIER=1",
        "srun {}",
        f"--nnodes 2 --nproc_per_node 4 --rdzv_id 3 {C10D} --rdzv_endpoint $ip:29500",
    ),
    # It has no header and no node rank, and leaves both to its user. This user adds --hint.
    "Megatron-LM": Script(
        "--gres=gpu:4 --ntasks-per-node=1 --cpus-per-task=8 --hint=nomultithread",
        f"master={FIRST}; export CUDA_DEVICE_MAX_CONNECTIONS=1",
        "srun {}",
        "--nproc_per_node 4 --nnodes 2 --master_addr $master --master_port 6000",
    ),
    "nanotron": Script(
        "--ntasks-per-node=1 --gres=gpu:4 --exclusive --cpus-per-task=16 --mem-per-cpu=1G",
        f"master={FIRST}",
        'srun -u bash -c "{}"',
        f"--nproc_per_node 4 --nnodes $SLURM_NNODES --rdzv_endpoint $master:6000 {C10D} "
        r"--max_restarts 0 --tee 3 --node_rank \$SLURM_PROCID --role \$SLURMD_NODENAME:",
    ),
    "the ml-engineering book": Script(
        "--ntasks-per-node=1 --gres=gpu:4 --exclusive --cpus-per-task=16",
        f"set -o pipefail; master={FIRST}",
        'srun --wait=60 --kill-on-bad-exit=1 --jobid $SLURM_JOB_ID bash -c "{}" 2>&1 | tee -a log',
        f"--nproc_per_node 4 --nnodes 2 --rdzv_endpoint $master:6000 {C10D} "
        "--max_restarts 0 --role $(hostname -s): --tee 3",
    ),
    "LUMI's guide": Script(
        "--gpus-per-node=4 --tasks-per-node=1 --cpus-per-task=14 --mem=1G",
        f"{EXPORTS}=10042",
        "srun bash -c '{}'",
        "--numa-binding=exclusive --nnodes=$SLURM_JOB_NUM_NODES --nproc_per_node=4 "
        r"--rdzv_id=\$SLURM_JOB_ID --rdzv_backend=c10d --rdzv_endpoint=$MASTER_ADDR:$MASTER_PORT",
    ),
    "scripts for NERSC's Perlmutter": Script(
        "--ntasks-per-node=1 --gpus-per-node=4",
        f"{EXPORTS}=29500 OMP_NUM_THREADS=8",
        "srun -l {}",
        "--nnodes=$SLURM_JOB_NUM_NODES --nproc-per-node=$SLURM_GPUS_PER_NODE --rdzv-backend=c10d "
        "--rdzv-endpoint=$MASTER_ADDR:$MASTER_PORT",
    ),
    "a fine-tuning script with a port beside the endpoint": Script(
        "--gpus-per-node=4 --ntasks-per-node=1 --cpus-per-task=4",
        f"{EXPORTS}=12802",
        "srun --exclusive -c $SLURM_CPUS_PER_TASK {}",
        "--nnodes=$SLURM_NNODES --nproc-per-node=$SLURM_GPUS_PER_NODE --rdzv-endpoint=$MASTER_ADDR "
        "--master-port=$MASTER_PORT --rdzv-id=$SLURM_JOB_NAME --rdzv-backend=c10d",
    ),
    "AWS's FSDP sample": Script(
        "--exclusive",
        "",
        "srun -l {}",
        "--nproc_per_node=4 --nnodes=$SLURM_JOB_NUM_NODES --rdzv_id=$SLURM_JOB_ID "
        "--rdzv_backend=c10d --rdzv_endpoint=$(hostname)",
    ),
}
each_script = pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)


@pytest.fixture(scope="module")
def site(plugin):
    with Sandbox(Config(gpus=(4, 4), plugin=plugin, shares={"build": BUILD})) as cluster:
        yield cluster


@each_script
def test_with_the_launchers_name_replaced(site, script):
    line = script.launch.format(f"dlrun {script.flags} {REPORT}")
    outcome = sbatch(site, f"-N2 {script.header}", f"{script.setup}\n{line}")
    if script.header == "--exclusive":
        # Slurm gives that step no GPU. The script counts on a site that lets it see them anyway.
        assert outcome.layout() == [4, 4]
        advice = re.search(r"give the job (\S+)", outcome.stderr)[1]
        outcome = sbatch(site, f"-N2 --exclusive {advice}", line)
    outcome.assert_rank_per_gpu([4, 4])


@each_script
def test_with_the_plugin_the_header_works_or_the_advice_on_it_does(site, script):
    body = f"{script.setup}\n" + script.launch.format(REPORT).replace("srun", f"srun {TORCH}")
    header = script.header
    outcome = sbatch(site, f"-N2 {header}", body)
    if "tasks" in header:
        assert "3 GPUs will be idle" in outcome.stderr
        header = re.sub(r"--n?tasks\S+", "", header)
        if advice := re.search(r"give (\S+) in place of --gpus-per-task", outcome.stderr):
            header = re.sub(r"--gpus-per-task=\d+", advice[1], header)
        outcome = sbatch(site, f"-N2 {header}", body)
    if "unless the job itself is given --dl-framework" in outcome.stderr:
        advice = re.search(
            r"--cpus-per-gpu=\d+", sbatch(site, f"{TORCH} -N2 {header}", body).stderr
        )
        header = re.sub(r"--cpus-per-task=\d+", advice[0], header)
        outcome = sbatch(site, f"{TORCH} -N2 {header}", body)
    outcome.assert_rank_per_gpu([4, 4])
