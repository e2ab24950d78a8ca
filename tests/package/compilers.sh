# shellcheck shell=bash
# Each compiler and way of linking that build/release is not: no warning, and bytes that arrive.
need_optional_headers
# GCC needs make to optimize a program's parts side by side.
need_apt clang llvm make

# try_build COMPILER LTO
try_build() {
    local dir=$ROOT/build/package/$1-lto-$2
    CC=$1 set_up_build "$dir" -Dwerror=true -Db_lto="$2" -Db_lto_threads="$(nproc)" -Ddebug=false \
        -Drdma=enabled -Dlibfabric=enabled
    build_cleanly "$dir"
    try_transports "$dir/tools/sennit-perf"
}

try_build gcc true
try_build clang false
try_build clang true
