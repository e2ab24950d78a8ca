# shellcheck shell=bash
# Keys and certificates, and then conformance cases with a key set. By default those are the ones on
# closing, over three paths. With --full they are all on tcp, with one path and with three, and those
# on connecting on shm and on a trusted udp.
need_apt binutils iproute2 libatomic1 libssl3 openssl
build release
run_pytest bindings-test/tls "$@" "${PYTEST_PARALLEL[@]}"
(($# == 0)) || exit 0

suite=bindings-test/conformance
key=$(realpath --relative-to . "$TEST_BUILD_DIR")/test.key
openssl rand -hex 32 >"$key"
striped='paths_per_device=3 stripe_threshold=4k'

# with_key TRANSPORTS SETTINGS ARG...
with_key() {
    # shellcheck disable=SC2034 # run_pytest reads it.
    PYTEST_ENV=("TEST_TRANSPORTS=$1" "TEST_SETTINGS=key_file=$key $2")
    run_pytest "${@:3}" "${PYTEST_PARALLEL[@]}"
}

if [[ -z $FULL ]]; then
    with_key tcp "$striped" $suite/test_close.py -m 'not (roomy or own_paths)'
    exit 0
fi
# The slow cases add little to what a key changes.
FULL=
with_key tcp '' $suite
with_key tcp "$striped" $suite -m 'not own_paths'
with_key 'shm udp' trusted_fabrics=udp $suite/test_{connect,listener,stray_bytes}.py
