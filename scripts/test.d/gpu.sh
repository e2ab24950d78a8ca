# shellcheck shell=bash
# The conformance suite with its buffers and regions on a GPU: the real one if there is one, or else
# the stand-in of tests/cuda. By default a few files on shm, with both sides there. With --full all
# of it, with each side and both, and then a part of it on rc in the Soft-RoCE guest, which --whole
# makes larger. Other arguments select cases.
source tests/rxe/guest.sh
suite=bindings-test/conformance
need_apt binutils iproute2 libatomic1

if [[ -z $FULL ]] && (($# == 0)); then
    build release
    export TEST_MEMORY=both TEST_TRANSPORTS=shm
    run_pytest "$suite"/test_{batches,cancel,multi_receive,storm,streams}.py "${PYTEST_PARALLEL[@]}"
    exit
fi

with_guest=
[[ $(uname -m) != x86_64 ]] || (($# > 0)) || with_guest=1
[[ -z $with_guest ]] || need_guest
build release
for memory in ${TEST_MEMORY:-both here there}; do
    # The slow cases are about sizes and counts, and are not repeated.
    FULL='' TEST_MEMORY=$memory run_pytest "$suite" "$@" "${PYTEST_PARALLEL[@]}"
done
[[ -n $with_guest ]] || exit 0

# The part rxe runs some of these with no dma-buf, so that they are staged.
export GUEST_PRELOAD=$TEST_BUILD_DIR/tests/cuda/libdmabuf.so RXE_SECONDS=3600
guest_pytest rc '' "$suite"/{test_gpu*,verbs/test_distances}.py
chosen=guest_core
[[ -z $WHOLE ]] || chosen='not roomy'
FULL='' TEST_MEMORY=both guest_pytest rc '' "$suite"/test_{batches,cancel,put_get,tags}.py -m "$chosen"
