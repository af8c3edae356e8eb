#!/bin/bash
# Trains on three nodes, and holds a fourth to replace one that is lost:
#   sbatch spares.sbatch python train.py
# All ranks start again after a failure, so your script must resume from its own checkpoint.
# With no plugin, delete the next line, and replace each srun line as the comment above it says.
#SBATCH --dl-framework=torch
#SBATCH --nodes=4
#SBATCH --gpus-per-node=8
# Without this, Slurm ends the job when it loses a node.
#SBATCH --no-kill

# With no plugin: dlrun --spares=1 --max-restarts=3 --hang-timeout=30m --log-dir=logs "$@"
srun --dl-spares=1 --dl-max-restarts=3 --dl-hang-timeout=30m --dl-log-dir=logs "$@"
