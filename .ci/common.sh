# shellcheck shell=bash
# Settings and small functions that ./dev and the scripts here share.

set -euo pipefail
shopt -s inherit_errexit
umask 022 # the sandbox's user must be able to read what we make
export PATH=$PATH:/usr/sbin:/sbin
export PYTHONDONTWRITEBYTECODE=1

repo=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
# shellcheck disable=SC2034  # used by the scripts that source this one
readonly repo cache=/var/cache/dlrun-dev

say() { echo "dlrun: $*" >&2; }

die() {
    say "$@"
    exit 2
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        command -v sudo >/dev/null || die "$1 needs root and there is no sudo; run this as root"
        sudo --preserve-env "$@"
    fi
}

# Runs the calling script again as root, unless it is root already.
become_root() {
    ((EUID == 0)) && return
    as_root "$0" "$@"
    exit
}

# Waits for the lock called $1, and holds it on descriptor 9 until that is closed.
lock() {
    mkdir -p "$cache/locks"
    exec 9>"$cache/locks/$1"
    flock 9
}
