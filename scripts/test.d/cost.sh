# shellcheck shell=bash
# The hot paths, in instructions.
need_apt binutils valgrind
build release benchmarks/hot_path
run_pytest tests/cost "$@"
