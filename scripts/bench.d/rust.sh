# shellcheck shell=bash
# The blocking Rust API's 8-byte latency on shm, in pairs of runs with sennit-perf.
source bindings/rust/dev.sh
need_rust
install_library
python3 bindings/rust/compare_latency.py "$TEST_BUILD_DIR/tools/sennit-perf" "$@"
