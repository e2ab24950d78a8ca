# shellcheck shell=bash
# The conformance suite and the tools, under ASan and UBSan with assertions on.
# Arguments go to the conformance suite, which then runs alone.
need_apt binutils iproute2 libatomic1
build asan
run_pytest_with_asan bindings-test/conformance "$@" "${PYTEST_PARALLEL[@]}"
(($# > 0)) || run_pytest tests/tools --ignore tests/tools/test_install.py
