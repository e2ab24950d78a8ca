# shellcheck shell=bash
# An echo service with many clients, in Python and Rust, beside plain sockets and pyzmq.
source bindings/python/install.sh
source bindings/rust/dev.sh
# This comes first, because install_library points pkg-config away from Python's headers.
install_python_package
need_rust
install_library
program=$(in_workspace bench --quiet --features tokio --bench service -- where)
python bindings/python/bench/service_race.py --rust "$program" "$@"
