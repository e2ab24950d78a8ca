# shellcheck shell=bash
# The conformance cases on tcp, with three paths for each pair and all from 4 KiB striped. By
# default only those that move most; with --full or arguments, all that involve a transport.
need_apt binutils iproute2 libatomic1
build release
suite=bindings-test/conformance
cases=("$suite" "$@" -m 'not own_paths')
if [[ -z $FULL ]] && (($# == 0)); then
    cases=("$suite"/test_{batches,cancel,close,failure,put_get,send_levels}.py -m 'not (roomy or own_paths)')
fi
# shellcheck disable=SC2034 # run_pytest reads it.
PYTEST_ENV=(TEST_TRANSPORTS=tcp 'TEST_SETTINGS=paths_per_device=3 stripe_threshold=4k')
run_pytest "${cases[@]}" "${PYTEST_PARALLEL[@]}"
