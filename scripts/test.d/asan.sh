# shellcheck shell=bash
# The conformance suite and the tools, under ASan and UBSan with assertions on. By default the
# cases on `self`, whose code is nearly all shared with `shm`, and the twins with roomy limits are
# left to --full. Arguments go to the conformance suite, which then runs alone.
need_apt binutils iproute2 libatomic1
build asan
selection=()
[[ -n $FULL ]] || (($# > 0)) || selection=(-k 'not self and not roomy and not hundred_thousand')
run_pytest_with_asan bindings-test/conformance "$@" "${selection[@]}" "${PYTEST_PARALLEL[@]}"
(($# > 0)) || run_pytest tests/tools --ignore tests/tools/test_install.py
