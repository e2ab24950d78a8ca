# shellcheck shell=bash
# The C unit tests, plain and under ASan and UBSan with assertions on.
run_meson_tests release --no-suite threads --no-suite libfabric "$@"
run_meson_tests asan --no-suite threads --no-suite libfabric "$@"
# The collectives again, for up to 4,096 ranks.
[[ -z $FULL ]] || check build/release/tests/sim/sim_collectives
