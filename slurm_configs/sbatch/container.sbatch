#!/bin/bash
# Ranks in Apptainer containers:  sbatch container.sbatch image.sif python train.py
# With no plugin, delete the next line, and replace each srun line as the comment above it says.
#SBATCH --dl-framework=torch
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8

image=${1:?usage: sbatch container.sbatch IMAGE COMMAND...}
shift

# Each rank is wired and bound before its container starts, so the image needs nothing of dlrun.
# With no plugin: dlrun apptainer exec --nv "$image" "$@"
srun apptainer exec --nv "$image" "$@"
