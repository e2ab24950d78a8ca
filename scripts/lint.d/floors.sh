# shellcheck shell=bash
# Includes point only down.
need_apt python3
python3 scripts/check_floors.py
