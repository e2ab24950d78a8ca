# shellcheck shell=bash
# Shell scripts.
need_apt shellcheck git
sources dev .ci/run '*.sh' | xargs shellcheck --external-sources
