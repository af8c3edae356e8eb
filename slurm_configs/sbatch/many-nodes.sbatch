#!/bin/bash
# A rank for each GPU of four nodes:  sbatch many-nodes.sbatch python train.py
# Add --cpus-per-gpu, unless your site has a default for it.
#SBATCH --dl-framework=torch
#SBATCH --nodes=4
#SBATCH --gpus-per-node=8

# Every srun of the job inherits the framework, so a helper step turns it off.
srun --dl-framework=off --ntasks-per-node=1 --ntasks="$SLURM_JOB_NUM_NODES" mkdir -p "/tmp/job-$SLURM_JOB_ID"

srun "$@"
