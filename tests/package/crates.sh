# shellcheck shell=bash
# The crates as `cargo package` makes and verifies them in a clean clone, with the bundled sources
# alone, and a program of another crate that depends on them.
source bindings/rust/dev.sh
need_rust
(($(cargo --version | cut -d . -f 2) >= 90)) ||
    skip "cargo packages two crates that depend on each other only from 1.90 on"
export CARGO_TARGET_DIR=$SCRATCH/target PKG_CONFIG_LIBDIR=/dev/null PKG_CONFIG_PATH=
commit_copy "$SCRATCH/clone"

cd "$SCRATCH/clone/bindings/rust" || exit
quietly cargo package --locked --all-features
tally 1 0

mkdir -p "$SCRATCH/user/src"
cp sennit/examples/ping_pong.rs "$SCRATCH/user/src/main.rs"
cd "$SCRATCH/user" || exit
for name in sennit sennit-sys; do
    mkdir "$name"
    tar --extract --file "$CARGO_TARGET_DIR/package/$name"-[0-9]*.crate --directory "$name" \
        --strip-components 1
    check test -s "$name/LICENSE"
done
check test -z "$(find . -type l)"
rm -r "$SCRATCH/clone"
cat >Cargo.toml <<TOML
[package]
name = "user"
edition = "2024"
[dependencies]
sennit = { path = "sennit", features = ["vendored"] }
[patch.crates-io]
sennit-sys = { path = "sennit-sys" }
TOML
quietly cargo build
check prints '1000 round trips over shm' "$CARGO_TARGET_DIR/debug/user"
check test "$(ldd "$CARGO_TARGET_DIR/debug/user" | grep -c libsennit)" = 0
