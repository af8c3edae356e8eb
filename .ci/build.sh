# shellcheck shell=bash
# Building, for ./dev, which sets $repo and $build.
# shellcheck disable=SC2034,SC2154

readonly product_packages=(g++ cmake ninja-build pkg-config libslurm-dev libfmt-dev libhwloc-dev
    nlohmann-json3-dev libasio-dev libsodium-dev libboost-dev libssl-dev libpmix-dev)
readonly unit_test_packages=(libgtest-dev libgmock-dev librapidcheck-dev libbenchmark-dev hwloc-nox)
readonly sandbox_packages=(slurmctld slurmd slurm-client munge iproute2 procps python3 hwloc-nox)
readonly launcher_test_packages=(faketime openssh-server openssh-client openmpi-bin mpich
    gridengine-master gridengine-exec gridengine-client etcd-server etcd-client openssl nftables
    python3-fusepy)
readonly framework_test_packages=(default-jre-headless)
readonly packaging_packages=(dpkg-dev file rpm)
readonly install_test_packages=(git groff-base make bzip2)
readonly guest_packages=(qemu-system-x86 cpio)

# The targets that a sandbox runs.
readonly products=(spank_dl dlrun)
readonly cluster_test_programs=(manual hostlist_tool second_plugin pyxis_stand_in nvml_stand_in)

need() { "$repo/.ci/install-packages" "$@"; }

# Usage: configure DIRECTORY [CMAKE_OPTION...]
configure() {
    local directory=$1 options=(-DDLRUN_WERROR=ON -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
        -DDLRUN_LAUNCHER= -DDLRUN_LICENSES= "${@:2}")
    if in_debian_root; then
        need "${product_packages[@]}" ccache
        options+=(-DBUILD_TESTING=OFF)
    else
        need "${product_packages[@]}" "${unit_test_packages[@]}" ccache
        options+=(-DBUILD_TESTING=ON)
    fi
    mkdir -p "$directory"
    flock "$directory" cmake -S "$repo" -B "$directory" -G Ninja --log-level=WARNING "${options[@]}" >/dev/null
}

# Usage: compile DIRECTORY TARGET...
# Progress goes to stderr, which leaves stdout to the command that a sandbox runs.
compile() {
    flock "$1" cmake --build "$1" --parallel "$(nproc)" --target "${@:2}" >&2
}

unit_tests() {
    compile "$1" unit_tests
    ctest --test-dir "$1" --parallel "$(nproc)" --output-on-failure --no-tests=error --progress
}

# Usage: build_products [FURTHER_TARGET...]
build_products() {
    configure "$build"
    local found
    found=$(dpkg-query --show --showformat='${Version}' libslurm-dev)
    if [[ -n $slurm && $found != "$slurm".* ]]; then
        die "asked for Slurm $slurm, but Debian's $(suite_of "$slurm") now has $found"
    fi
    compile "$build" "${products[@]}" "$@"
    # A root is entered through sudo, but the build directory is the user's.
    if in_debian_root; then chown -R --reference="$build" "$build"; fi
}

prepare_guest() {
    need "${sandbox_packages[@]}" "${guest_packages[@]}"
    build_products vm_probe
}

# Usage: prepare_sandbox [FURTHER_TARGET...]
prepare_sandbox() {
    need "${sandbox_packages[@]}"
    build_products "$@"
}

# A Debian root leaves these tests out.
prepare_launcher_tests() {
    in_debian_root || need "${launcher_test_packages[@]}"
}

# What the tests run beside the plugin. Only Debian's sid has Apptainer.
prepare_neighbours() {
    need strace gdb binutils busybox-static openmpi-bin libpmi2-0-dev
    if [[ $slurm == 26.05 ]]; then need apptainer; fi
}
