# shellcheck shell=bash
# What grows with idle endpoints, posted receives, crowded CPUs and ranks; what a sleep costs; and
# how long a small operation waits beside a large one.
(($# > 0)) || set -- idle matching sleep crowd ranks overtake
for name; do
    build release "benchmarks/$name"
    "$TEST_BUILD_DIR/benchmarks/$name"
done
