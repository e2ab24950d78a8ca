# shellcheck shell=bash
# The conformance suite on shm and tcp, with the fast paths compiled out. By default only the cases
# marked fast_path; with --full or arguments, all but the slow ones.
need_apt binutils iproute2 libatomic1
selection=()
if [[ -z $FULL ]] && (($# == 0)); then
    # This target brings the library, and none of the test programs.
    build general tools/sennit-info
    selection=(-m fast_path)
else
    build general
fi
export TEST_TRANSPORTS=${TEST_TRANSPORTS:-shm tcp}
FULL='' run_pytest bindings-test/conformance "$@" "${selection[@]}" "${PYTEST_PARALLEL[@]}"
