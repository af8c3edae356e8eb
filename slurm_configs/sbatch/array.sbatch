#!/bin/bash
# A sweep, with a world of two ranks for each value:  sbatch array.sbatch python train.py
# Runs that share a node get different ports.
# With no plugin, delete the next line, and replace each srun line as the comment above it says.
#SBATCH --dl-framework=torch
#SBATCH --array=0-2
#SBATCH --nodes=1
#SBATCH --gpus-per-node=2

rates=(0.1 0.01 0.001)
# With no plugin: dlrun "$@" --lr="${rates[SLURM_ARRAY_TASK_ID]}"
srun "$@" --lr="${rates[SLURM_ARRAY_TASK_ID]}"
