#!/bin/bash
# A rank that notes in the file $1 when it is executed again. Rank 1 dies once.
if [[ -e $1 ]]; then
    echo "again $EPOCHREALTIME" >>"$1"
elif ((RANK == 1)); then
    sleep 1
    echo "death $EPOCHREALTIME" >>"$1"
    kill -KILL $$
else
    exec sleep 600
fi
