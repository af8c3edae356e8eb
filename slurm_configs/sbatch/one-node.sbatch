#!/bin/bash
# A rank for each GPU of one node, with no plugin needed:  sbatch one-node.sbatch python train.py
#SBATCH --nodes=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive

dlrun "$@"
