#!/bin/bash
# Starts $1 nodes of one job on loopback, each with one rank of /bin/true. Further arguments are dlrun's.
export DLRUN_SECRET=benchmark
pids=()
for ((node = 0; node < $1; node++)); do
    dlrun --nnodes="$1" --node-rank=$node --rdzv-endpoint=127.0.0.1:29400 --bind=none "${@:2}" /bin/true &
    pids+=($!)
done
for pid in "${pids[@]}"; do wait "$pid" || exit; done
