# shellcheck shell=bash
# The checks of .clang-tidy, on each C file that the build compiles, with assertions on.
need_apt clang-tidy libcmocka-dev
configure release
python3 -c 'import json, sys; print(*{each["file"] for each in json.load(sys.stdin)}, sep="\n")' \
    <"$TEST_BUILD_DIR/compile_commands.json" |
    (cd "$TEST_BUILD_DIR" && xargs -n 4 -P "$(nproc)" clang-tidy --quiet -p . \
        --extra-arg=-UNDEBUG --extra-arg=-fno-caret-diagnostics \
        --extra-arg=-Wno-unknown-warning-option --extra-arg=-Wno-ignored-optimization-argument)
# A test compiles this one itself.
clang-tidy --quiet tests/tools/spoil.c -- -Iinclude -D_GNU_SOURCE -fno-caret-diagnostics
