# shellcheck shell=bash
# Finds and runs the parts of ./dev test, lint and bench. lib.sh says what a part is.

# The names of the parts of one kind: test, lint or bench.
parts() {
    local file
    for file in "scripts/$1.d/"*.sh; do
        [[ ! -e $file ]] || basename "$file" .sh
    done
}

# run_part KIND NAME [ARG...]: in a shell of its own, where `set -e` holds and exports end.
run_part() {
    local kind=$1 name=$2
    shift 2
    printf '\n== %s %s\n' "$kind" "$name"
    # A background job ignores Ctrl-C, and the tests of Ctrl-C would inherit that.
    # shellcheck disable=SC2016 # The new shell expands it.
    env --default-signal=INT,QUIT bash -euo pipefail -c 'source scripts/lib.sh; source "$0"' "scripts/$kind.d/$name.sh" "$@"
}

# choose KIND [NAME]: the named part, or all of them.
choose() {
    if (($# == 1)); then
        parts "$1"
    elif [[ -f scripts/$1.d/$2.sh ]]; then
        echo "$2"
    else
        die "there is no $1 part named '$2'; the parts are: $(parts "$1" | xargs)"
    fi
}

# run_all KIND [NAME [ARG...]]: goes on past a failure, and names the parts that failed.
run_all() {
    local names name failures=()
    names=$(choose "${@:1:2}")
    for name in $names; do
        run_part "$1" "$name" "${@:3}" || failures+=("$name")
    done
    ((${#failures[@]} == 0)) || die "$1 failed in: ${failures[*]}"
    printf '\n%s: done\n' "$1"
}

# run_script NAME [ARG...]: a command that has a file of its own in scripts/.
run_script() {
    local name=$1
    shift
    # shellcheck source=/dev/null
    source "scripts/$name.sh"
}
