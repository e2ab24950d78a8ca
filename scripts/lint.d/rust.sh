# shellcheck shell=bash
# The layout and lints of the Rust crates, with and without Tokio.
source bindings/rust/dev.sh
need_rust
need_apt git
install_library
sources '*.rs' ':!*/bindings.rs' | xargs rustfmt --check --edition 2024
in_workspace clippy --quiet --workspace --all-targets --features tokio,log -- --deny warnings
# The feature is on for its build script's code; the variable saves compiling the library again.
LIBSENNIT_NO_VENDOR=1 in_workspace clippy --quiet --features vendored -- --deny warnings
need_pip
mypy --strict --python-version 3.11 bindings/rust/compare_latency.py
