# shellcheck shell=bash
# The released wire format: a scripted peer speaks the golden bytes to a live worker.
need_apt openssl
build release
run_pytest bindings-test/wire "$@"
