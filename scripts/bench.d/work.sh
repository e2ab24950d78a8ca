# shellcheck shell=bash
# Sennit against UCX on traffic as programs make it. Arguments name rows, or --rounds.
source benchmarks/dev.sh
build release benchmarks/work
against_rivals benchmarks/work.py "$@"
