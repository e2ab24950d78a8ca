# shellcheck shell=bash
# The layout of C files.
need_apt clang-format git
sources '*.c' '*.h' | xargs clang-format --dry-run --Werror
