# shellcheck shell=bash
# For ./dev and its parts: the Soft-RoCE guest.

# A part's first argument may be --whole. That is --full, but its guests run all that they can and
# not a selection, which takes hours.
# shellcheck disable=SC2034 # The parts use it.
if [[ ${1-} == --whole ]]; then WHOLE=1 FULL=1 && shift; else WHOLE=; fi

# need_guest: installs what the guest needs, and what makes the library build its verbs transports.
need_guest() {
    [[ $(uname -m) == x86_64 ]] || die "the Soft-RoCE guest runs this host's programs, so it needs x86-64"
    need_optional_headers
    need_apt qemu-system-x86 busybox-static cpio kmod iproute2 ibverbs-providers librdmacm1
    if [[ ! -f build/rxe/vmlinuz ]]; then
        echo "dev: fetching the guest's kernel" >&2
        tests/rxe/fetch-kernel.sh "$ROOT/build/rxe"
    fi
}

# in_guest COMMAND [ARG...]: boots the guest and runs the command, with the built tools on its PATH.
in_guest() {
    PATH=$TEST_BUILD_DIR/tools:$PATH tests/rxe/boot.sh "$ROOT/build/rxe" \
        env "TEST_BUILD_DIR=$TEST_BUILD_DIR" "$@"
}

# guest_pytest TRANSPORTS SETTINGS ARG...: runs and counts conformance cases in one boot, on dc
# through its double. GUEST_PRELOAD adds a library.
guest_pytest() {
    local report=build/rxe/report-$BASHPID.xml status=0
    # Loaded once, before the suite forks its peers, rdma-core costs each of them nothing.
    local provider=(/usr/lib/x86_64-linux-gnu/libibverbs/librxe-rdmav*.so)
    # Behind a library that replaces dlsym, dc's double would find itself as the next.
    local doubles=$TEST_BUILD_DIR/tests/dc/libmlx5.so.1:${GUEST_PRELOAD:+$GUEST_PRELOAD:}
    doubles+=$TEST_BUILD_DIR/tests/rxe/libquirks.so
    # The guest is far slower at compiling Python, so the host fills the caches.
    TEST_IN_GUEST=1 python -m pytest -q --collect-only bindings-test/conformance >/dev/null
    rm -f "$report"
    RXE_CACHE=loose in_guest env TEST_IN_GUEST=1 \
        TEST_PATIENCE=90 "TEST_TRANSPORTS=$1" "TEST_MEMORY=${TEST_MEMORY-}" \
        "TEST_SETTINGS=rdma_devices=rxe0 rc/peer_timeout=2s $2" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
        "LD_PRELOAD=$doubles:${provider[0]}" \
        python -m pytest -p pytest_timeout -p no:cacheprovider --timeout 1200 -q -rsfE \
        --junitxml "$report" ${FULL:+--full} "${@:3}" || status=$?
    tally_report junit "$report" "$status"
    check test "$status" != 125
}

# guests_pytest TRANSPORTS SETTINGS ARG...: the same with a guest for each transport. A guest keeps
# about one CPU busy, so they run side by side, and each one's report is shown when it has ended.
guests_pytest() {
    local transport ended
    ended=$(mktemp)
    for transport in $1; do
        while (($(jobs -pr | wc -l) >= $(nproc))); do wait -n || true; done
        echo "dev: starting a guest for $transport; see build/rxe/$transport.log" >&2
        {
            RXE_SECONDS=${RXE_SECONDS:-14400} guest_pytest "$transport" "${@:2}" &>"build/rxe/$transport.log"
            cat "build/rxe/$transport.log"
            echo "$transport" >>"$ended"
        } &
    done
    wait
    check test "$(wc -l <"$ended")" = "$(wc -w <<<"$1")"
    rm "$ended"
}
