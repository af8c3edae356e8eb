#!/bin/bash
# Usage: agents.sh COUNT run|meet [DLRUN_FLAG...]
# Starts so many nodes of one job on loopback. With "run", each has one rank of /bin/true. With
# "meet", the script is missing, which the nodes find out as soon as they have all joined.
export DLRUN_SECRET=benchmark
program=/bin/true expected=0 pids=()
if [[ $2 == meet ]]; then program=missing.py expected=127; fi
for ((node = 0; node < $1; node++)); do
    dlrun --nnodes="$1" --node-rank=$node --rdzv-endpoint=127.0.0.1:29400 --bind=none "${@:3}" $program &
    pids+=($!)
done
for pid in "${pids[@]}"; do
    wait "$pid"
    (($? == expected)) || exit
done
