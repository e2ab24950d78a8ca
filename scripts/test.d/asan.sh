# shellcheck shell=bash
# The conformance suite and the tools, under ASan and UBSan with assertions on. By default only the
# cases with tight limits, and on shm those marked fast_path; --full has all,
# and the tools. Arguments go to the conformance suite, which then runs alone.
need_apt binutils iproute2 libatomic1
build asan
selection=()
[[ -n $FULL ]] || (($# > 0)) ||
    selection=(-m '(tight or (shm and fast_path)) and not (self or roomy or full_under_asan)')
run_pytest_with_asan bindings-test/conformance "$@" "${selection[@]}" "${PYTEST_PARALLEL[@]}"
[[ -z $FULL ]] || (($# > 0)) || run_pytest tests/tools --ignore tests/tools/test_install.py
