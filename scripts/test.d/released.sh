# shellcheck shell=bash
# Release 1.0, built from the git history. Its own conformance cases run with one side on each
# library, in both directions, and its examples run unchanged on this library and these packages.
# Arguments go to its conformance suite, which then runs alone.
source bindings/python/install.sh
source bindings/rust/dev.sh
commit=90f37bf
old=$ROOT/build/released/1.0

need_apt git binutils iproute2 libatomic1
if ! git cat-file -e "$commit" 2>/dev/null; then
    die "the history lacks release 1.0 ($commit); in a shallow clone, run: git fetch --unshallow"
fi
build release
if [[ ! -e $old/build/build.ninja ]]; then
    mkdir -p "$old"
    git archive "$commit" | tar --extract --directory "$old"
    set_up_build_in() { (cd "$old" && set_up_build build "$@"); }
    set_up_build_in -Dexamples=true -Dtests=disabled -Dlibfabric=disabled -Dman=disabled
fi
ninja --quiet -C "$old/build" examples/{first,hello,kv_cache} tests/cuda/libcuda.so.1

suite=$old/bindings-test/conformance
files=("$suite"/test_{active_messages,atomics,batches,cancel,claims,close,connect,failure}.py
    "$suite"/test_{flow_control,listener,multi_receive,put_get,regions,send_levels,streams,tags}.py)
changed=$(grep -v '^#' tests/released/changed.txt | paste -sd ' ' | sed 's/ / or /g')

# mixed HERE THERE ARG...
mixed() {
    # shellcheck disable=SC2034 # run_pytest reads them.
    local FULL='' PYTEST_ENV=("TEST_HERE=$1" "TEST_THERE=$2" 'TEST_TRANSPORTS=shm tcp udp'
        "PYTHONPATH=$ROOT/tests/released")
    run_pytest "${files[@]}" -p mixed -k "not (roomy or $changed)" "${@:3}" \
        "${PYTEST_PARALLEL[@]}"
}
mixed "$old/build" "$TEST_BUILD_DIR" "$@"
mixed "$TEST_BUILD_DIR" "$old/build" "$@"
(($# == 0)) || exit 0

install_python_package
need_rust
install_library
TEST_RELEASE=$old run_pytest tests/released
