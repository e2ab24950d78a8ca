# shellcheck shell=bash
# The conformance cases with tight limits, on udp, under the two policies that are not the default.
# With --full: those marked guest_policy on ud and dc in the guest, or with --whole all of them; and
# many more seeds of the simulator.
source tests/rxe/guest.sh
suite=bindings-test/conformance
policies=(dcs rand)
need_apt binutils iproute2 libatomic1 libcmocka-dev
[[ -z $FULL || $(uname -m) != x86_64 ]] || need_guest
build release

for policy in "${policies[@]}"; do
    # shellcheck disable=SC2034 # run_pytest uses it.
    PYTEST_ENV=(TEST_TRANSPORTS=udp "TEST_SETTINGS=pool_policy=$policy")
    run_pytest $suite -m tight "$@" "${PYTEST_PARALLEL[@]}"
done
[[ -n $FULL ]] || exit 0

check "$TEST_BUILD_DIR/tests/sim/sim_delivery" 5000
check "$TEST_BUILD_DIR/tests/sim/sim_distance" all
[[ $(uname -m) == x86_64 ]] || exit 0
for policy in "${policies[@]}"; do
    if [[ -n $WHOLE ]] || (($# > 0)); then
        guests_pytest 'ud dc' "pool_policy=$policy" $suite -m 'tight and not storm' "$@"
    else
        mapfile -t files < <(grep -l guest_policy "$suite"/test_*.py)
        RXE_SECONDS=${RXE_SECONDS:-3600} guest_pytest 'ud dc' "pool_policy=$policy" "${files[@]}" \
            -m 'tight and guest_policy'
    fi
done
