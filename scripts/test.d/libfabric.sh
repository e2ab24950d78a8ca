# shellcheck shell=bash
# The libfabric provider: through libfabric's API, plain and under ASan and UBSan, and then under
# fi_pingpong and Open MPI. --full adds ThreadSanitizer, libfabric 2 and MPICH. Arguments go to the
# clients' suite, which then runs alone. With LIBFABRIC_SOURCE, the path of libfabric 2's source
# tree, libfabric's own tests run too.
source bindings/libfabric/dev.sh
need_fabric
[[ -z $FULL${LIBFABRIC_SOURCE-} ]] || want_mpich
if (($# == 0)); then
    run_meson_tests release --suite libfabric
    run_meson_tests asan --suite libfabric
    [[ -z $FULL ]] || run_meson_tests tsan --suite libfabric
    if [[ -n $FULL && -e build/mpich ]]; then
        LD_PRELOAD=$ROOT/build/mpich/lib/libfabric.so.1 run_meson_tests release --suite libfabric
    fi
fi
build release
(($# > 0)) || run_pytest tests/manual -m mpi
isolate_network
run_pytest bindings/libfabric/tests "$@"
[[ -z ${LIBFABRIC_SOURCE-} ]] ||
    "${LAUNCHER[@]}" python3 bindings/libfabric/tests/fabtests.py "$LIBFABRIC_SOURCE"
