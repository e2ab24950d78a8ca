# shellcheck shell=bash
# The threaded tests under ThreadSanitizer: by default on shm, and their wake-ups on tcp. With
# --full on every transport, and also at length and at full speed.
if [[ -z $FULL ]] && (($# == 0)); then
    set -- {sharing,races,wakeups}-shm wakeups-tcp
fi
programs=(tests/threads/test_*.c)
# shellcheck disable=SC2034 # run_meson_tests reads it.
MESON_TARGETS=("${programs[@]%.c}")
run_meson_tests tsan --suite threads "$@"
[[ -z $FULL ]] || TEST_FULL=1 run_meson_tests release --suite threads "$@"
