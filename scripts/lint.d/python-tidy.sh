# shellcheck shell=bash
# The checks of .clang-tidy on the Python package's C, which only pip builds.
need_apt clang-tidy python3-dev
need_pip
headers=$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')
clang-tidy --quiet bindings/python/native/*.c -- -std=c11 -D_GNU_SOURCE -Iinclude -isystem "$headers"
