#!/usr/bin/env bash
# Usage: paths.sh SENNIT_PERF [MEGABITS]      in a new, empty network namespace
#
# Prints each test's MiB/s with max_paths=1 and with the default, and fails unless two equal links
# give 1.8 times the rate of one. The first link has MEGABITS each way.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
perf=$1 rate=${2:-1000}
export SENNIT_INTERFACES=all
if (($(ip -oneline link | grep -c link/ether) > 0)); then
    echo "paths.sh: this needs a network namespace of its own; run ./dev bench paths" >&2
    exit 2
fi

unshare --net sleep 3600 &
far=$!
trap 'jobs -p | xargs -r kill 2>/dev/null || true' EXIT
until [[ $(readlink "/proc/$far/ns/net") != "$(readlink /proc/self/ns/net)" ]]; do sleep 0.01; done
there=(nsenter --target "$far" --net)

networks=(192.0.2 198.51.100)
for n in 0 1; do
    ip link add "wire$n" type veth peer name "wire$n" netns "$far"
    ip address add "${networks[n]}.1/24" dev "wire$n"
    ip link set "wire$n" up
    "${there[@]}" ip address add "${networks[n]}.2/24" dev "wire$n"
    "${there[@]}" ip link set "wire$n" up
done

# limit WIRE MEGABITS
limit() {
    local command=(tc qdisc replace dev "$1" root tbf rate "$2mbit" burst 128k latency 50ms)
    "${command[@]}"
    "${there[@]}" "${command[@]}"
}

# measure TEST SIZE MAX_PATHS: one link takes about two seconds.
measure() {
    local port=7400
    # A listener that is bound to one address would use no other.
    SENNIT_MAX_PATHS=$3 "${there[@]}" timeout 120 "$perf" --listen "0.0.0.0:$port" >/dev/null &
    until [[ $("${there[@]}" ss -Hltn "sport = :$port") ]]; do
        kill -0 $!
        sleep 0.01
    done
    timeout 120 "$perf" "$1" --connect "192.0.2.2:$port" --transport tcp --size "$2" \
        --iters $((rate * 250000 / $2 + 1)) --json | grep -oP '"mib_per_s": ?\K[0-9.]+'
    wait $!
}

# compare TEST SIZE SECOND_MEGABITS LEAST_RATIO
compare() {
    local one two
    limit wire1 "$3"
    one=$(measure "$1" "$2" 1)
    two=$(measure "$1" "$2" 4)
    awk -v name="$1" -v size="$2" -v links="$rate + $3" -v one="$one" -v two="$two" -v least="$4" '
        BEGIN {
            printf "%-9s %8d %-13s %9.1f %9.1f %6.2f\n", name, size / 1024, links, one, two, two / one
            exit two / one < least
        }' || status=1
}

status=0
limit wire0 "$rate"
printf '%-9s %8s %-13s %9s %9s %6s\n' test KiB Mbit/s 'one path' 'two paths' ratio
for name in tag-bw put-bw get-bw batch-bw; do
    compare "$name" $((8 << 20)) "$rate" 1.8
done
compare tag-bw $((512 << 10)) "$rate" 1.8
compare tag-bw $((8 << 20)) $((rate / 4)) 0
compare tag-bw $((8 << 20)) $((rate * 3)) 0
exit "$status"
