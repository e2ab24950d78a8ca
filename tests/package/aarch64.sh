# shellcheck shell=bash
# A cross build: the unit tests and two processes under qemu-user, and the ABI gate. The emulator
# keeps the host's order of memory accesses, so this cannot find a missing barrier.
[[ $(uname -m) == x86_64 ]] || skip "on this host the other parts run on AArch64 itself"
command -v apt-get >/dev/null || skip "cmocka and OpenSSL for AArch64 are fetched with apt"
need_optional_headers
need_apt gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
need_abi_tools
dir=$ROOT/build/package/aarch64 sysroot=$ROOT/build/package/aarch64-root

# Package lists of its own, so that the host's dpkg need not learn a second architecture.
fetch_libraries() {
    local deb apt=(-qq -o "Dir::State::Lists=$SCRATCH/lists" -o "Dir::Cache=$SCRATCH"
        -o "APT::Sandbox::User=$(id -un)" -o APT::Architecture=arm64 -o APT::Architectures=arm64)
    mkdir -p "$SCRATCH/lists/partial" "$sysroot"
    apt-get "${apt[@]}" update
    (cd "$SCRATCH" && apt-get "${apt[@]}" download {libcmocka0,libcmocka-dev,libssl3}:arm64)
    for deb in "$SCRATCH"/*.deb; do dpkg -x "$deb" "$sysroot"; done
    cat >"$sysroot/cmocka.ini" <<INI
[binaries]
pkgconfig = 'pkg-config'

[properties]
sys_root = '$sysroot'
pkg_config_libdir = '$sysroot/usr/lib/aarch64-linux-gnu/pkgconfig'
INI
}

libraries=$sysroot/usr/lib/aarch64-linux-gnu
[[ -e $sysroot/cmocka.ini && -e $libraries/libssl.so.3 ]] || fetch_libraries
set_up_build "$dir" --cross-file tests/package/aarch64.ini --cross-file "$sysroot/cmocka.ini" \
    -Dwerror=true -Db_ndebug=false -Drdma=enabled -Dtests=enabled -Dlibfabric=disabled
build_cleanly "$dir"

status=0
QEMU_SET_ENV=LD_LIBRARY_PATH=$libraries \
    meson test -C "$dir" --no-rebuild --print-errorlogs --suite unit --timeout-multiplier 4 || status=$?
tally_report meson "$dir/meson-logs/testlog.json" "$status"
check python abi/gate.py --library "$dir/capi/libsennit.so.1"
# The one constructor is that of the compiler's start-up file.
check grep -q 'INIT_ARRAYSZ) *8 ' <(readelf --dynamic "$dir/capi/libsennit.so.1")
try_transports qemu-aarch64 -L /usr/aarch64-linux-gnu "$dir/tools/sennit-perf"
