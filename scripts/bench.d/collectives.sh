# shellcheck shell=bash
# Collectives in pairs of runs: in C with Open MPI, and in torch with Gloo. See the script's --help.
source bindings/python/install.sh
need_apt iproute2 libopenmpi-dev openmpi-bin python3
build release benchmarks/collectives
mpicc.openmpi -O2 -DWITH_MPI -o "$TEST_BUILD_DIR/benchmarks/collectives-mpi" benchmarks/collectives.c
can_have_torch || die "torch is installed with micromamba, and there is none"
use_torch
isolate_network
((${#LAUNCHER[@]} > 0)) || die "the rivals listen on every address, and unshare is not allowed here"
"${LAUNCHER[@]}" python bindings/python/bench/collectives_race.py --build "$TEST_BUILD_DIR" "$@"
