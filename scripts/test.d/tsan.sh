# shellcheck shell=bash
# The threaded tests under ThreadSanitizer.
run_meson_tests tsan --suite threads "$@"
