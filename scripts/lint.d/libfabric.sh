# shellcheck shell=bash
# The provider's scripts and MPI programs, which the other parts do not see.
source bindings/libfabric/dev.sh
need_fabric
need_apt clang-tidy
need_pip
mypy --strict --python-version 3.11 bindings/libfabric/{tests/launch,tests/fabtests,bench/benchmark}.py
read -ra flags < <(mpicc.openmpi --showme:compile)
clang-tidy --quiet bindings/libfabric/*/mpi_*.c -- "${flags[@]/#-I/-isystem}" -fno-caret-diagnostics
clang-tidy --quiet bindings/libfabric/bench/fabric_latency.c -- -D_GNU_SOURCE -fno-caret-diagnostics
