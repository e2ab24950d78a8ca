# shellcheck shell=bash
# Keys and certificates. With --full also the conformance suite with a key set: on tcp with one path
# and with three, and its cases about connecting on shm and on a trusted udp.
need_apt binutils iproute2 libatomic1 libssl3 openssl
build release
run_pytest bindings-test/tls "$@"
[[ -n $FULL ]] && (($# == 0)) || exit 0

suite=bindings-test/conformance
key=$(mktemp)
trap 'rm -f "$key"' EXIT
openssl rand -hex 32 >"$key"

# with_key TRANSPORTS SETTINGS ARG...: leaves out the slow cases, which add nothing about TLS.
with_key() {
    # shellcheck disable=SC2034 # run_pytest reads it.
    local FULL='' PYTEST_ENV=("TEST_TRANSPORTS=$1" "TEST_SETTINGS=key_file=$key $2")
    run_pytest "${@:3}" "${PYTEST_PARALLEL[@]}"
}

with_key tcp '' $suite
with_key tcp 'paths_per_device=3 stripe_threshold=4k' $suite -m 'not own_paths'
with_key 'shm udp' trusted_fabrics=udp $suite/test_{connect,listener,stray_bytes}.py
