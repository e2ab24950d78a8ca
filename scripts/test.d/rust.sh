# shellcheck shell=bash
# The safe crate against the installed library. With an argument, only the tests that it names.
source bindings/rust/dev.sh
need_rust
need_apt openssl
install_library
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-2}

run_libtest in_workspace test --quiet --no-fail-fast --features tokio,log -- "$@"
(($# == 0)) || exit 0
# Many times, since its two threads race.
greetings=$(for _ in {1..100}; do timeout 60 "$CARGO_TARGET_DIR/debug/examples/hello" 2>&1 || echo failed; done | sort -u)
check test "$greetings" = HELLO
for example in ping_pong echo; do
    check timeout 60 "$CARGO_TARGET_DIR/debug/examples/$example"
done

# memcheck FILTER LEAKS: the tests whose names have FILTER, failing on these kinds of leak.
memcheck() {
    local runner="'valgrind', '--quiet', '--error-exitcode=1', '--fair-sched=yes'"
    runner+=", '--leak-check=full', '--show-leak-kinds=$2', '--errors-for-leak-kinds=$2'"
    in_workspace test --quiet --config "target.'cfg(all())'.runner = [$runner]" --features tokio,log \
        --test suite -- "$1"
}
need_apt valgrind git
run_libtest memcheck dropping:: definite,indirect
run_libtest memcheck forgetting:: none
run_libtest memcheck callback definite,indirect

run_pytest bindings-test/rust

if [[ -n $FULL ]]; then
    # The manual's own crate is built with no network.
    need_apt iproute2 hostname mount
    in_workspace fetch --quiet
    run_pytest tests/manual -m rust
fi
