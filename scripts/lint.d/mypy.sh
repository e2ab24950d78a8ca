# shellcheck shell=bash
# The types of the project's own scripts.
need_pip
mypy --strict --python-version 3.11 scripts abi
