#!/usr/bin/env bash
# Usage: distance.sh DISTANCE [PART...]      in a new, empty network namespace
#
# Prints the MiB/s of a plain loop of send and receive beside a socket's, through a TUN device that
# delays and drops packets. The parts are tcp, udp and sharing. It fails if tcp has less than 0.8 of
# the socket's rate or udp less than half, or if one of two flows gets less than a fifth of a link.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
distance=$1
shift
(($# > 0)) || set -- tcp udp sharing
if (($(ip -oneline link | grep -c link/ether) > 0)); then
    echo "distance.sh: this needs a network namespace of its own; run ./dev bench distance" >&2
    exit 2
fi

unshare --net sleep 3600 &
far=$!
results=$(mktemp -d)
trap 'jobs -p | xargs -r kill 2>/dev/null || true; rm -r "$results"' EXIT
until [[ $(readlink "/proc/$far/ns/net") != "$(readlink /proc/self/ns/net)" ]]; do sleep 0.01; done
there=(nsenter --target "$far" --net)
wire='' port=7400 status=0

# lay MILLISECONDS LOSS_PERCENT MTU [MEGABITS]
lay() {
    [[ -z $wire ]] || { kill "$wire" && wait "$wire"; } || true
    "$distance" wire "$1" "$2" "${4:-0}" &
    wire=$!
    until ip link show far &>/dev/null; do
        kill -0 "$wire"
        sleep 0.01
    done
    ip link set far netns "$far" name wire
    ip address add 192.0.2.1/24 dev wire
    ip link set wire mtu "$3" txqueuelen 10000 up
    "${there[@]}" ip address add 192.0.2.2/24 dev wire
    "${there[@]}" ip link set wire mtu "$3" txqueuelen 10000 up
    way=$(printf '%5s %4s%% %5s' "$1" "$2" "$3")
}

# measure KIB WARM_UP SECONDS KIND...: runs a flow of each kind at once, and sets `rates`.
measure() {
    local size=$(($1 << 10)) receivers=() kind
    for kind in "${@:4}"; do
        port=$((port + 1))
        "${there[@]}" timeout 100 "$distance" receive "$kind" "$port" "$size" "$2" "$3" \
            >"$results/${#receivers[@]}" &
        receivers+=($!)
        until [[ $("${there[@]}" ss -Hltn "sport = :$port") ]]; do
            kill -0 $!
            sleep 0.01
        done
        "$distance" send "$kind" "$port" "$size" 192.0.2.2 2>/dev/null &
    done
    rates=()
    for n in "${!receivers[@]}"; do
        wait "${receivers[n]}"
        rates+=("$(<"$results/$n")")
    done
    sleep 0.2
}

# compare TRANSPORT LEAST_RATIO WARM_UP SECONDS KIB...
compare() {
    local size socket
    measure 1024 "$3" "$4" socket
    socket=${rates[0]}
    for size in "${@:5}"; do
        measure "$size" "$3" "$4" "$1"
        awk -v name="$1 $way" -v size="$size" -v own="${rates[0]}" -v socket="$socket" -v least="$2" '
            BEGIN {
                printf "%s %6d %8.1f %8.1f %6.2f\n", name, size, own, socket, own / socket
                exit own / socket < least
            }' || status=1
    done
}

# share KIND KIND
share() {
    measure 256 3 6 "$1" "$2"
    awk -v names="$1 and $2" -v one="${rates[0]}" -v two="${rates[1]}" '
        BEGIN {
            printf "%-16s %6.1f %6.1f\n", names, one, two
            exit 4 * one < two || 4 * two < one
        }' || status=1
}

heading='       ms  loss   MTU    KiB   Sennit   socket  ratio'
echo "The socket's congestion control is $(</proc/sys/net/ipv4/tcp_congestion_control)."
for part; do
    case $part in
    tcp)
        echo "$heading"
        lay 1 0 1500 && compare tcp 0.8 0.5 2 64 1024 16384
        lay 20 0 1500 && compare tcp 0.8 1 2 64 1024 16384
        lay 100 0 1500 && compare tcp 0.8 2.5 3 64 1024 16384
        ;;
    udp)
        echo "$heading"
        lay 20 0 1280 && compare udp 0.5 1 3 64 1024
        lay 20 1 1500 && compare udp 0.5 1 3 64 1024
        lay 1 1 1280 && compare udp 0.5 0.5 2 1024
        ;;
    sharing)
        echo "MiB/s of two flows on one link of 200 Mbit/s and 20 ms"
        lay 20 0 1500 200
        available=$(</proc/sys/net/ipv4/tcp_available_congestion_control)
        for other in udp bbr cubic; do
            if [[ "udp $available" == *$other* ]]; then
                share udp "$other"
            fi
        done
        # For comparison only: what BBR leaves to the kernel's usual congestion control.
        if [[ $available == *bbr* && $available == *cubic* ]]; then
            verdict=$status
            share cubic bbr
            status=$verdict
        fi
        ;;
    *)
        echo "distance.sh: there is no part '$part'" >&2
        exit 2
        ;;
    esac
done
exit "$status"
