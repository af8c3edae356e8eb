# shellcheck shell=bash
# The demo, for ./dev.
# shellcheck disable=SC2154

readonly mib_per_rank=260 # a PyTorch process on the CPU, with room to spare

# Free memory in MiB, within the limit of the container that we may be in.
available_mib() {
    local mib file limit
    mib=$(awk '/^MemAvailable:/ { print int($2 / 1024) }' /proc/meminfo)
    for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
        limit=$(cat "$file" 2>/dev/null) || continue
        if [[ $limit != max ]] && ((limit / 2 ** 20 < mib)); then mib=$((limit / 2 ** 20)); fi
    done
    echo "$mib"
}

# Runs in the sandbox.
show_a_hang() {
    local line="srun --dl-framework=torch -N2 --gpus-per-node=2 python hang.py" job
    cp /run/share/src/docs/examples/torch_hang.py hang.py
    printf "\nNow a job in which one rank's data loader hangs:\n\$ %s &\n" "$line"
    exec 3< <($line 2>hang.err)
    sed '/^step 4/q' <&3
    sleep 5
    job=$(squeue --noheader --states=running --format=%A)
    echo "\$ dlrun --inspect $job"
    dlrun --inspect "$job" || cat hang.err
    scancel "$job"
}

demo() {
    local torch mib nodes=4 gpus=8
    prepare_sandbox
    torch=$("$repo/.ci/python-env" torch)

    mib=$(available_mib)
    while ((nodes * gpus * mib_per_rank > mib && nodes > 2)); do
        if ((gpus > 1)); then gpus=$((gpus / 2)); else nodes=2; fi
    done
    if ((nodes * gpus < 32)); then
        say "32 ranks need $((32 * mib_per_rank)) MiB and $mib are free; running $((nodes * gpus))"
    fi

    local line="srun --dl-framework=torch -N$nodes --gpus-per-node=$gpus python train.py"
    say "the sandbox's GPUs are stand-ins, so the ranks train on this machine's $(nproc) CPUs"
    echo "\$ $line"
    sandbox --path "$torch/bin" -- \
        bash -c "$(declare -f show_a_hang)
            cp /run/share/src/docs/examples/torch_ddp.py train.py && $line && show_a_hang"
}
