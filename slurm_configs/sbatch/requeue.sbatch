#!/bin/bash
# Training that outlasts the time limit:  sbatch requeue.sbatch python train.py
# Two minutes before the limit each rank gets SIGUSR1. Your script then saves a checkpoint and exits
# with 75, and resumes from that checkpoint when it next starts.
# With no plugin, delete the next line, and replace each srun line as the comment above it says.
#SBATCH --dl-framework=torch
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# A supervised run exits with the code of the rank that ended it, where a plain one may give 143.
# Once one rank has exited, the others get SIGTERM and this long to finish, which must fit into
# the two minutes above.
# With no plugin: dlrun --grace=90 "$@"
srun --dl-grace=90 "$@"
status=$?

if ((status == 75)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
