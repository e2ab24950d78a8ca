# shellcheck shell=bash
# The libfabric provider's latency by size, in pairs of runs with libfabric 2.6's shm and tcp
# providers and with Open MPI's own shared memory.
source bindings/libfabric/dev.sh
need_fabric
need_apt python3
want_mpich
build release bindings/libfabric/libsennit-fi.so
isolate_network
PYTHONPATH=bindings/libfabric/tests "${LAUNCHER[@]}" \
    python3 bindings/libfabric/bench/benchmark.py "$@"
