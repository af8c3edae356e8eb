#!/bin/bash
# Training that outlasts the time limit:  sbatch requeue.sbatch python train.py
# Five minutes before the limit each rank gets SIGTERM. Your script then saves a checkpoint and
# exits, and resumes from that checkpoint when it next starts.
# With no plugin, delete the next line, and replace each srun line as the comment above it says.
#SBATCH --dl-framework=torch
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append

# With no plugin: dlrun --requeue "$@"
srun --dl-requeue "$@"
