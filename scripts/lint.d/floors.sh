# shellcheck shell=bash
# Includes and symbol references point only down, and form no cycle in the core.
need_apt binutils python3
build release tools/sennit-info
python3 scripts/check_floors.py . "$TEST_BUILD_DIR"
