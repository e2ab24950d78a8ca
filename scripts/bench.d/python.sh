# shellcheck shell=bash
# The Python package beside pyzmq, asyncio streams, sennit-perf, and Dask on tcp:// and tls://.
need_apt openssl
source bindings/python/install.sh
build release
install_python_package
python bindings/python/bench/benchmark.py --perf "$TEST_BUILD_DIR/tools/sennit-perf" "$@"
