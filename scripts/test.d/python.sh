# shellcheck shell=bash
# The Python package as pip installs it, with asyncio and Dask.
source bindings/python/install.sh
need_apt openssl
install_python_package
build release tests/cuda/libcuda.so.1
# Torch is a download of gigabytes, so only the slow tests use it.
[[ -z $FULL ]] || need_pip bindings/python/requirements-full.txt
run_pytest bindings/python/tests "$@"
