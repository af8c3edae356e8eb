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
        bash -c "cp /run/share/src/docs/examples/torch_ddp.py train.py && $line"
}
