# shellcheck shell=bash
# The library and its tools on musl: no warning, and bytes that arrive.
need_apt musl-tools linux-libc-dev

# musl-gcc searches none of the system's headers, and the kernel's are needed.
headers=$ROOT/build/package/kernel-headers
mkdir -p "$headers"
ln -sfn /usr/include/linux /usr/include/asm-generic "/usr/include/$(gcc -print-multiarch)/asm" "$headers"

dir=$ROOT/build/package/musl
CC=musl-gcc set_up_build "$dir" -Dwerror=true -Ddebug=false -Dc_args="-isystem$headers" \
    -Dtests=disabled -Dlibfabric=disabled
build_cleanly "$dir"
try_transports "$dir/tools/sennit-perf"
