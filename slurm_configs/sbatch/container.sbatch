#!/bin/bash
# Ranks in Apptainer containers:  sbatch container.sbatch image.sif python train.py
#SBATCH --dl-framework=torch  # Without the plugin, delete this line.
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8

image=${1:?usage: sbatch container.sbatch IMAGE COMMAND...}
shift

# Each rank is wired and bound before its container starts, so the image needs nothing of dlrun.
# Without the plugin: dlrun apptainer exec --nv "$image" "$@"
srun apptainer exec --nv "$image" "$@"
