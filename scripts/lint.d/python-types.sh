# shellcheck shell=bash
# The types of the Python package, its benchmark and its examples.
need_pip bindings/python/requirements.txt
mypy --config-file bindings/python/mypy.ini \
    bindings/python/{sennit,native/generate.py,bench} examples/*.py
