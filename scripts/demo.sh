# shellcheck shell=bash
# Two processes talk over shared memory and over TCP.
build release
for transport in shm tcp; do
    build/release/tools/sennit-perf tag-lat --transport "$transport"
done
