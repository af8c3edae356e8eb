#!/bin/bash
# A rank for each GPU of four nodes:  sbatch many-nodes.sbatch python train.py
# Add --cpus-per-gpu, unless your site has a default for it.
# With no plugin, delete the next line, and replace each srun line as the comment above it says.
#SBATCH --dl-framework=torch
#SBATCH --nodes=4
#SBATCH --gpus-per-node=8

# Every srun of the job inherits the framework, so a helper step turns it off.
# With no plugin: srun --ntasks-per-node=1 mkdir -p "/tmp/job-$SLURM_JOB_ID"
srun --dl-framework=off --ntasks-per-node=1 --ntasks="$SLURM_JOB_NUM_NODES" mkdir -p "/tmp/job-$SLURM_JOB_ID"

# With no plugin: dlrun "$@"
srun "$@"
