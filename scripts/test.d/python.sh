# shellcheck shell=bash
# The Python package as pip installs it, with asyncio and Dask.
source bindings/python/install.sh
install_python_package
run_pytest bindings/python/tests "$@"
