# shellcheck shell=bash
# The Python package beside pyzmq, asyncio streams, iceoryx2, sennit-perf, and Dask on tcp://.
source bindings/python/install.sh
build release
install_python_package
need_pip bindings/python/bench/requirements.txt
python bindings/python/bench/benchmark.py --perf "$TEST_BUILD_DIR/tools/sennit-perf" "$@"
