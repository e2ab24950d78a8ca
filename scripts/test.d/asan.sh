# shellcheck shell=bash
# The conformance suite and the tools, under ASan and UBSan with assertions on.
build asan
run_pytest_with_asan bindings-test/conformance "$@"
