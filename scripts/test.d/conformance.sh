# shellcheck shell=bash
# The header's promises, on every transport.
build release
run_pytest bindings-test/conformance "$@"
