# shellcheck shell=bash
# The cost of a tagged message with 10 and with 100,000 other receives posted or messages waiting.
build release benchmarks/matching
build/release/benchmarks/matching
