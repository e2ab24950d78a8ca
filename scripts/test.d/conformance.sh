# shellcheck shell=bash
# The header's promises, on every transport.
need_apt binutils iproute2 libatomic1
build release
run_pytest bindings-test/conformance "$@" "${PYTEST_PARALLEL[@]}"
