# shellcheck shell=bash
# The ABI gate, the deliberate breaks which prove that it can fail, and the generated reference.
need_abi_tools
need_apt groff-base man-db
build release
check python abi/gate.py --library "$TEST_BUILD_DIR/capi/libsennit.so.1"
run_pytest tests/abi "$@"
