# shellcheck shell=bash
# sennit-sys against bindgen and the installed header. `--update` first rewrites its declarations.
source bindings/rust/dev.sh
need_rust
need_apt clang libclang-dev
install_library

declarations=bindings/rust/sennit-sys/src/bindings.rs
in_workspace run --quiet --package sennit-generate "$ROOT/include/sennit.h" \
    >"$CARGO_TARGET_DIR/bindings.rs"
if [[ ${1-} == --update ]]; then
    cp "$CARGO_TARGET_DIR/bindings.rs" "$declarations"
    shift
fi
check diff --unified --label "$declarations" "$declarations" \
    --label "what ./dev test rust-sys --update writes" "$CARGO_TARGET_DIR/bindings.rs"
run_pytest bindings-test/layout "$@"
