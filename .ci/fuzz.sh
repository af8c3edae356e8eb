# shellcheck shell=bash
# The build with Clang and the sanitizers, and the fuzzing that uses it, for ./dev, which sets $repo and $build.
# shellcheck disable=SC2154

readonly fuzz_runs=3000

configure_clang() {
    need clang-22 libclang-rt-22-dev
    configure "$build/clang" -DCMAKE_CXX_COMPILER=clang++-22 -DDLRUN_SANITIZE=ON
    export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1
}

sanitize() {
    configure_clang
    compile "$build/clang" "${products[@]}" unit_tests
    unit_tests "$build/clang"
}

# Usage: fuzz_target NAME CORPUS LIBFUZZER_FLAG...
fuzz_target() {
    local name=$1 corpus=$2 work=$build/clang/fuzz/$1 seed count=0
    mkdir -p "$work/$corpus"
    while IFS= read -r seed; do
        count=$((count + 1))
        printf %b "$seed" >"$work/$corpus/seed-$count"
    done <"$repo/tests/fuzz/seeds/$name.txt" || return
    # With no network but its own loopback, a name that the fuzzer makes up leads nowhere.
    if (cd "$work" && unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh \
        "$build/clang/fuzzer" "--target=$name" -max_len=1024 -timeout=60 "${@:3}" "$corpus") >"$work/log" 2>&1; then
        echo "$name: $(tail -n 1 "$work/log" | sed 's/^dlrun: //')"
    else
        tail -n 80 "$work/log" | grep -v '^#[0-9]' >&2
        say "$name failed; its log and the input are in $work"
        return 1
    fi
}

# Usage: fuzz [SECONDS [TARGET...]]
# With no time, a fixed number of runs from the seeds alone. A timed run keeps its corpus for the next.
fuzz() {
    local seconds=${1:-} targets=("${@:2}") known name status=0
    [[ $seconds =~ ^([1-9][0-9]*)?$ ]] || die "'$seconds' is not a number of seconds; see ./dev --help"
    need iproute2
    configure_clang
    compile "$build/clang" fuzzer
    mapfile -t known < <("$build/clang/fuzzer" --targets)
    ((${#known[@]} > 0)) || die "$build/clang/fuzzer lists no target"
    ((${#targets[@]} > 0)) || targets=("${known[@]}")
    for name in "${targets[@]}"; do
        [[ " ${known[*]} " == *" $name "* ]] || die "no fuzz target '$name'; choose from ${known[*]}"
        if [[ -n $seconds ]]; then
            fuzz_target "$name" corpus "-max_total_time=$seconds" || status=1
        else
            rm -rf "$build/clang/fuzz/$name/short"
            fuzz_target "$name" short -seed=1 "-runs=$fuzz_runs" || status=1
        fi
    done
    return "$status"
}
