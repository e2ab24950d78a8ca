# shellcheck shell=bash
# The checks of .clang-tidy, with assertions on, on each C file that the build compiles.
need_apt clang-tidy libcmocka-dev libfabric-dev
configure release

compiled_files() {
    sed -n 's|^ *"file": "\.\./\.\./\(.*\)",\?$|\1|p' "$TEST_BUILD_DIR/compile_commands.json" | sort -u
}

# Clang refuses one of GCC's options.
commands=$TEST_BUILD_DIR/tidy
mkdir -p "$commands"
sed 's/ -mstringop-strategy=libcall//' "$TEST_BUILD_DIR/compile_commands.json" >"$commands/compile_commands.json"

# The analyzer's default budget of nodes takes several times as long.
tidy=(clang-tidy --quiet -p "$commands")
for flag in -UNDEBUG -Wno-unknown-warning-option -Wno-ignored-optimization-argument \
    -Xclang -analyzer-config -Xclang max-nodes=20000; do
    tidy+=("--extra-arg=$flag")
done

# A finding in a header comes once for each file that includes it. Show it once.
log=$TEST_BUILD_DIR/tidy.log
if ! compiled_files | xargs -n 4 -P "$(nproc)" "${tidy[@]}" >"$log" 2>&1; then
    grep 'error: ' "$log" | sed 's|^.*/\.\./\.\./||' | sort -u
    die "the full report is in $log"
fi

# A test compiles this one itself.
clang-tidy --quiet tests/tools/spoil.c -- -Iinclude -D_GNU_SOURCE -fno-caret-diagnostics
