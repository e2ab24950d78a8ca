# shellcheck shell=bash
# The Python package as pip installs it, with asyncio and Dask, and the manual's examples. With
# --full, or with a path in bindings/python/tests/torch_tests as the first argument, also its tests
# with torch. --full also tries a free-threaded CPython.
source bindings/python/install.sh
need_apt iproute2 hostname mount openssl
torch_tests=bindings/python/tests/torch_tests

if [[ ${1-} != "$torch_tests"* ]]; then
    install_python_package
    build release tests/cuda/libcuda.so.1 tools/sennit-info tools/sennit-perf
    run_pytest bindings/python/tests "$@"
    (($# > 0)) || run_pytest tests/manual -m python
    [[ -n $FULL && $# == 0 ]] || exit 0
    if command -v micromamba >/dev/null; then
        test_without_the_gil
    else
        echo "dev: skipping a free-threaded CPython, which is installed with micromamba" >&2
        tally 0 0 1
    fi
fi

if can_have_torch; then
    use_torch
    (($# > 0)) || run_pytest tests/manual -m torch
    # Torch's store listens on every address.
    isolate_network
    run_pytest "$torch_tests" "$@" --numprocesses 2
else
    echo "dev: skipping the tests with torch, which is installed with micromamba" >&2
    tally 0 0 1
fi
