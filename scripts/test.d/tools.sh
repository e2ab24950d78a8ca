# shellcheck shell=bash
# sennit-info, sennit-perf, the examples, and what "meson install" gives.
need_apt binutils cmake
build release
run_pytest tests/tools "$@"
