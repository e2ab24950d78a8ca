# shellcheck shell=bash
# Latency and bandwidth against size beside the rivals, drawn in docs/speed.svg or at --plot FILE.
source benchmarks/dev.sh
need_pip benchmarks/requirements.txt
against_rivals benchmarks/sweep.py "$@"
