# shellcheck shell=bash
# The header's promises, on every transport that needs no device. By default the twins with roomy
# limits on `self` and `udp` are left to --full, and so are the longest cases on `udp`.
need_apt binutils iproute2 libatomic1 libssl3
build release
selection=()
[[ -n $FULL ]] || (($# > 0)) ||
    selection=(-m 'not ((self or udp) and roomy) and not (udp and full_on_udp)')
run_pytest bindings-test/conformance "$@" "${selection[@]}" "${PYTEST_PARALLEL[@]}"
