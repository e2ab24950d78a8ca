# shellcheck shell=bash
# Two processes talk over shared memory, and then over TCP on loopback.
build release tools/sennit-perf examples/hello
for transport in shm tcp; do
    printf '\n== Two processes over %s\n\n' "$transport"
    SENNIT_TRANSPORTS=$transport build/release/examples/hello
    echo
    build/release/tools/sennit-perf tag-lat --transport "$transport" --size 8,4k --iters 20k
    echo
    build/release/tools/sennit-perf tag-bw --transport "$transport" --size 8,64k,1M
done
