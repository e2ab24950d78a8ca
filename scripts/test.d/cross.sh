# shellcheck shell=bash
# C, Python and Rust processes talking to each other.
source bindings/python/install.sh
source bindings/rust/dev.sh
install_python_package
need_rust
install_library
run_pytest bindings-test/cross "$@"
