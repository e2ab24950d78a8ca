# shellcheck shell=bash
# What the provider's test, lint and bench parts share.

need_fabric() {
    need_apt libfabric-dev libfabric-bin libopenmpi-dev openmpi-bin iproute2 binutils hostname mount
}

# Puts conda-forge's MPICH and libfabric 2 in build/mpich, if there is a micromamba to do it.
want_mpich() {
    [[ ! -e build/mpich/bin/mpiexec ]] && command -v micromamba >/dev/null || return 0
    echo "dev: installing MPICH and libfabric 2" >&2
    micromamba create --yes --quiet --prefix "$ROOT/build/mpich" --override-channels \
        --channel conda-forge mpich=5 libfabric=2.6
}
