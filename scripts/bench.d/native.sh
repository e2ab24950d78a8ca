# shellcheck shell=bash
# sennit-perf on one host, with each process on a CPU of its own.
build release tools/sennit-perf
for transport in shm tcp; do
    while read -r name sizes; do
        echo
        build/release/tools/sennit-perf "$name" --transport "$transport" --size "$sizes" --cpus 0,1
    done <<TESTS
tag-lat 8,4k
am-lat 8,4k
tag-bw 8,64k,1M
am-bw 8,64k,1M
put-lat 8
put-bw 8,64k,1M
get-bw 8,64k,1M
fadd-lat 8
batch-bw $((100000 * 4096))
TESTS
done
