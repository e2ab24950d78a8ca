# shellcheck shell=bash
# tcp and udp over a long or lossy way, beside a plain socket, between network namespaces of their own.
need_apt iproute2 util-linux
build release benchmarks/distance
unshare --user --map-root-user --net benchmarks/distance.sh "$TEST_BUILD_DIR/benchmarks/distance" "$@"
