# shellcheck shell=bash
# The wheels, archives and packages, for ./dev, which sets $repo and $build.
# shellcheck disable=SC2154

# Usage: self_contained ARCHITECTURE
self_contained() { "$repo/.ci/self-contained" "$1" "$build/self-contained/$1"; }

# Usage: lend_launcher BUILD_DIRECTORY
# The deb and rpm of that build get the self-contained dlrun. A Debian root cannot make its own.
lend_launcher() {
    self_contained "$(uname -m)"
    mkdir -p "$1/lent"
    cp "$build/self-contained/$(uname -m)"/unpacked/{dlrun,THIRD-PARTY-LICENSES} "$1/lent"
}

make_deb_and_rpm() {
    local lent=$build/lent
    need "${packaging_packages[@]}"
    build_products manual
    configure "$build" "-DDLRUN_LAUNCHER=$lent/dlrun" "-DDLRUN_LICENSES=$lent/THIRD-PARTY-LICENSES"
    cpack --config "$build/CPackConfig.cmake" -B "$build/packages" >&2
    configure "$build"
    rm -rf "$build/packages/_CPack_Packages"
}

# Usage: package [ARCHITECTURE...]
package() {
    local arch
    (($# > 0)) || set -- x86_64 aarch64
    rm -rf "$build/packages"
    in_debian_root || lend_launcher "$build"
    make_deb_and_rpm
    if in_debian_root; then
        chown -R --reference="$build" "$build"
        return
    fi
    for arch in "$@"; do
        self_contained "$arch"
        cp "$build/self-contained/$arch"/dist/* "$build/packages"
    done
    say "made in $build/packages:" "$(ls -m "$build/packages")"
}
