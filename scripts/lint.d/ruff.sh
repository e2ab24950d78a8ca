# shellcheck shell=bash
# The style and layout of all Python.
need_pip
ruff check .
ruff format --check .
