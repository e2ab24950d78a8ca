# shellcheck shell=bash
# Shared by the Rust crates' parts of ./dev.

export CARGO_TARGET_DIR=$ROOT/build/rust

# need_rust: Rust 1.85 or later, from Debian where there is none.
need_rust() {
    local minor
    minor=$(cargo --version 2>/dev/null | cut -d . -f 2) || minor=0
    if ((minor < 85)) || [[ $(command -v cargo) == /usr/bin/cargo ]]; then
        need_apt cargo-web rustc-web rust-web-clippy rustfmt-web ca-certificates
        ((minor >= 85)) || export PATH=/usr/bin:$PATH
    fi
    minor=$(cargo --version 2>/dev/null | cut -d . -f 2) || minor=0
    ((minor >= 85)) || die "install Rust 1.85 or later, with cargo, clippy and rustfmt"
}

# install_library: installs build/release under build/rust/root, where pkg-config and the loader
# then find it as they would a user's.
install_library() {
    local stage=$CARGO_TARGET_DIR/root pc
    build release
    meson install -C "$TEST_BUILD_DIR" --quiet --no-rebuild --only-changed --destdir "$stage"
    pc=$(find "$stage" -name sennit.pc)
    export PKG_CONFIG_PATH=${pc%/*} PKG_CONFIG_SYSROOT_DIR=$stage LD_LIBRARY_PATH=${pc%/*/*}
}

# in_workspace COMMAND [ARG...]: runs a cargo command on the crates, with their locked dependencies.
in_workspace() {
    (cd "$ROOT/bindings/rust" && cargo "$1" --locked "${@:2}")
}

# run_libtest COMMAND...: runs a command that prints Rust's test results, and counts them.
run_libtest() {
    local log status=0
    log=$(mktemp)
    "$@" | tee "$log" || status=$?
    awk -v status="$status" '/^test result:/ { p += $4; f += $6; s += $8 }
        END { print p + 0, ((status != 0 || p == 0) && f == 0) ? 1 : f + 0, s + 0 }' \
        "$log" >>"$TALLY"
    rm -f "$log"
}
