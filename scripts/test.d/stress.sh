# shellcheck shell=bash
# Injected faults and a short soak, under ASan and UBSan. With arguments, runs one of the programs
# of tests/stress, as in `./dev test stress soak 600`.
source scripts/stress.sh
need_apt iproute2 libcmocka-dev
build asan tests/stress/{burst,faults,groups,outage,soak}

stress() {
    check_or_skip "${LAUNCHER[@]}" "$TEST_BUILD_DIR/tests/stress/$1" "${@:2}"
}

if (($# > 0)); then
    stress "$@"
    return
fi
stress burst shm
stress burst tcp
stress faults self,shm,tcp $((FULL ? 16 : 1))
stress faults tcp $((FULL ? 16 : 1))
[[ -z $FULL ]] || stress faults udp 2
[[ -z $FULL ]] || stress groups 4
[[ -z $FULL ]] || stress outage 1024
stress soak $((FULL ? 30 : 3))
