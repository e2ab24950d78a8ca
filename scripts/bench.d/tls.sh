# shellcheck shell=bash
# tcp with a cluster key, beside plain tcp and bare OpenSSL. The part python has Dask's tls://.
need_apt libssl-dev python3
configure release
# The build may have been set up before OpenSSL's headers were there.
grep -q bare_tls "$TEST_BUILD_DIR/build.ninja" || touch benchmarks/meson.build
build release tools/sennit-perf benchmarks/bare_tls
python3 benchmarks/tls.py --build "$TEST_BUILD_DIR" "$@"
