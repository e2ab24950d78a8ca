# shellcheck shell=bash
# The threaded tests under ThreadSanitizer; with --full, also at length and at full speed.
run_meson_tests tsan --suite threads "$@"
[[ -z $FULL ]] || TEST_FULL=1 run_meson_tests release --suite threads "$@"
