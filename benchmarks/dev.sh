# shellcheck shell=bash
# Shared by the parts of ./dev that compare Sennit with its rivals.

# against_rivals SCRIPT [ARG...]: runs one of benchmarks/*.py in a network namespace of its own. The
# rivals are UCX 1.22 and libfabric 2.6 from conda-forge or, without micromamba, Debian's.
against_rivals() {
    local peers=$ROOT/build/peers
    need_apt iproute2 libfabric-bin python3
    if command -v micromamba >/dev/null; then
        [[ -e $peers/bin/ucx_perftest ]] ||
            micromamba create --yes --quiet --prefix "$peers" --override-channels \
                --channel conda-forge ucx=1.22 libfabric=2.6
    else
        need_apt libucx-dev ucx-utils
        peers=/usr
    fi
    build release tools/sennit-perf benchmarks/bare
    isolate_network
    ((${#LAUNCHER[@]} > 0)) || die "the rivals listen on every address, and unshare is not allowed here"
    "${LAUNCHER[@]}" python3 "$1" --build "$TEST_BUILD_DIR" --peers "$peers" "${@:2}"
}
