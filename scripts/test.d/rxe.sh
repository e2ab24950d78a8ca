# shellcheck shell=bash
# The verbs transports, or TEST_TRANSPORTS, on Soft-RoCE: the cases marked guest_core, and with
# --full also guest_full. Arguments select from the whole conformance suite, and --whole runs all of
# it. On the host: the library without rdma-core.
source tests/rxe/guest.sh
suite=bindings-test/conformance
transports=${TEST_TRANSPORTS:-rc ud dc}

if [[ $(uname -m) != x86_64 && -z ${CI-} ]]; then
    echo "dev: skipping the guest, which needs an x86-64 host" >&2
    build release
    tally 0 0 1
else
    need_guest
    need_pip
    build release
    if [[ -z $FULL ]] && (($# == 0)); then
        # Loading a file is slow in the guest, so it is given only those that have such cases.
        mapfile -t files < <(grep -l guest_sample "$suite"/test_*.py)
        guest_pytest "$transports" '' "${files[@]}" "$suite/verbs" -m guest_core
    elif (($# > 0)); then
        RXE_SECONDS=${RXE_SECONDS:-14400} guest_pytest "$transports" '' "$suite" "$@"
    elif [[ -n $WHOLE ]]; then
        guests_pytest "$transports" '' "$suite"
    else
        RXE_SECONDS=${RXE_SECONDS:-5400} guest_pytest "$transports" '' "$suite" -m 'guest_core or guest_full'
    fi
fi

# Without its headers the code must still compile, and with them nothing may be linked.
check cc -std=c11 -Wall -Wextra -Werror -fsyntax-only -D_GNU_SOURCE -DSN_HAVE_VERBS=0 \
    -Iinclude -Icore core/transport/*/*.c
check test "$(ldd "$TEST_BUILD_DIR/capi/libsennit.so.1" | grep -cE 'ibverbs|rdmacm')" = 0

# An endpoint outlives each of two wires. And a guest whose kernel warns must fail, though its
# command succeeds.
if [[ -n $FULL && $(uname -m) == x86_64 ]]; then
    build release tests/stress/outage
    check in_guest "$TEST_BUILD_DIR/tests/stress/outage" 8 rc
    status=0
    in_guest bash -c 'echo "WARNING: on purpose" >/dev/kmsg' 2>/dev/null || status=$?
    check test "$status" = 125
fi
