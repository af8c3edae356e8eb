# shellcheck shell=bash
# The linters, for ./dev, which sets $repo and $build.
# shellcheck disable=SC2154

# Usage: on_files PATHSPEC... -- COMMAND...
# Runs COMMAND through xargs on the matching files, committed or not.
on_files() {
    local patterns=()
    while [[ $1 != -- ]]; do
        patterns+=("$1")
        shift
    done
    git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}" | xargs -0 "${@:2}"
}

lint_scripts() { on_files dev .ci '*/static-library' '*.sh' '*.sbatch' ':!*.txt' ':!*.conda' -- shellcheck --external-sources; }
lint_ruff() { "$tools/ruff" check --no-cache --quiet; }
lint_ruff_format() { "$tools/ruff" format --no-cache --check --quiet; }
lint_clang_format() { on_files '*.cpp' '*.hpp' '*.h' -- clang-format --dry-run --Werror; }

lint_mypy() {
    on_files '*.py' ':!*/test_*.py' ':!*/conftest.py' ':!tests/support' ':!tests/frameworks' ':!tests/portable' -- \
        "$tools/mypy" --cache-dir="$build/mypy" --no-error-summary
}

lint_clang_tidy() {
    # Older releases also check every system header, which takes five times as long.
    # The filter drops each file's count of the warnings in system headers.
    on_files '*.cpp' -- --max-args=1 --max-procs="$(nproc)" \
        clang-tidy-22 -p "$build/lint" --quiet --warnings-as-errors='*' 2>&1 |
        sed -E '/^[0-9]+ warnings? generated\.$/d'
}

# Usage: lint [LINTER...]
# Runs each linter even after another has failed, so that one run shows everything.
lint() {
    local all=(scripts ruff ruff_format mypy clang_format clang_tidy) failed=() linter tools
    (($# > 0)) || set -- "${all[@]}"
    for linter in "$@"; do
        [[ " ${all[*]} " == *" $linter "* ]] || die "no linter '$linter'; choose from ${all[*]}"
    done
    need git shellcheck clang-format clang-tidy-22
    tools=$("$repo/.ci/python-env" tools)/bin
    # clang-tidy needs a command for each file, and so also shows that each compiles by itself.
    if [[ " $* " == *" clang_tidy "* ]]; then configure "$build/lint" -DDLRUN_UNITY_BUILD=OFF; fi
    for linter in "$@"; do
        say "lint: $linter"
        "lint_$linter" || failed+=("$linter")
    done
    if ((${#failed[@]} > 0)); then
        say "lint failed: ${failed[*]}"
        return 1
    fi
}
