# shellcheck shell=bash
# ./dev test [--full] [PART [ARG...]]: runs one part, or all of them in two lanes, and adds them up.
source scripts/lanes.sh

# counts PASSED FAILED SKIPPED
counts() {
    printf '%d passed, %d failed' "$1" "$2"
    (($3 == 0)) || printf ', %d skipped' "$3"
}

# test_part NAME [ARG...]: runs it, and leaves its counts and its seconds in $RESULTS/NAME.
test_part() {
    local name=$1 started=$SECONDS status=0 passed failed skipped
    export TALLY=$RESULTS/$name.tally
    : >"$TALLY"
    run_part test "$@" || status=$?
    read -r passed failed skipped < <(
        awk '{ p += $1; f += $2; s += $3 } END { print p + 0, f + 0, s + 0 }' "$TALLY"
    )
    if ((failed == 0 && (status != 0 || passed == 0))); then
        echo "dev: the part '$name' stopped early or ran no test" >&2
        failed=1
    fi
    echo "$passed $failed $skipped $((SECONDS - started))" >"$RESULTS/$name"
}

# run_lane NAME...: runs those of these parts that were chosen and that the other lane has not taken.
run_lane() {
    local name
    for name; do
        if grep -qx "$name" <<<"$chosen" && mkdir "$RESULTS/$name.taken" 2>/dev/null; then
            test_part "$name"
        fi
    done
}

# The parts that lanes.sh does not name.
unlisted_parts() {
    local name listed=" ${SECOND_LANE[*]} ${EITHER_LANE[*]} "
    for name in $(parts test); do
        [[ $listed == *" $name "* ]] || echo "$name"
    done
}

test_all_parts() {
    local first_lane
    mapfile -t first_lane < <(unlisted_parts)
    # Nothing may be installed later that would have a build made again while a part is using it.
    [[ ! -e meson.build ]] || need_optional_headers
    (
        # Ctrl-C is to end this lane too.
        trap - INT QUIT
        run_lane "${SECOND_LANE[@]}" "${EITHER_LANE[@]}"
    ) >"$RESULTS/second-lane.log" 2>&1 &
    run_lane "${first_lane[@]}" "${EITHER_LANE[@]}"
    wait
    show_second_lane
}

# Also for a run that is cut short, when what that lane has printed matters most.
show_second_lane() {
    [[ -e $RESULTS/second-lane.log ]] || return 0
    jobs -p | xargs -r kill 2>/dev/null || true
    cat "$RESULTS/second-lane.log"
    rm "$RESULTS/second-lane.log"
}

# summarise NAME...: prints a line for each part and the totals. Fails if any test failed.
summarise() {
    local name passed failed skipped seconds total=(0 0 0)
    echo
    for name; do
        passed=0 failed=1 skipped=0 seconds=0
        [[ ! -e $RESULTS/$name ]] || read -r passed failed skipped seconds <"$RESULTS/$name"
        total=($((total[0] + passed)) $((total[1] + failed)) $((total[2] + skipped)))
        printf '%-14s %4d s  %s\n' "$name" "$seconds" "$(counts "$passed" "$failed" "$skipped")"
    done
    printf '\n%s\n' "$(counts "${total[@]}")"
    ((total[1] == 0))
}

if [[ ${1-} == --full ]]; then
    export FULL=1
    shift
fi
chosen=$(choose test "${@:1:1}")
[[ -n $FULL ]] || (($# > 0)) || chosen=$(grep -vxFf <(printf '%s\n' "${ONLY_IN_FULL[@]}") <<<"$chosen")
RESULTS=$(mktemp -d)
trap 'show_second_lane; rm -rf "$RESULTS"' EXIT
if (($# == 0)); then test_all_parts; else test_part "$@"; fi
# shellcheck disable=SC2086 # It is a list of names.
summarise $chosen
