# shellcheck shell=bash
# What a packager relies on. By default only that debian/ agrees with the sources; `--update` first
# rewrites its symbols. --full adds the slow checks of tests/package, and arguments choose among them.
source tests/package/records.sh

if [[ ${1-} == --update ]]; then
    expected_symbols >debian/libsennit1.symbols
    shift
fi
check_records

[[ -z $FULL ]] || (($# > 0)) || set -- compilers musl subproject aarch64 crates debian newcomer
for name; do
    [[ -f tests/package/$name.sh ]] || die "there is no tests/package/$name.sh"
    started=$SECONDS
    bash -euo pipefail -c 'source scripts/lib.sh; source tests/package/lib.sh; source "$0"' \
        "tests/package/$name.sh" || tally 0 1
    echo "dev: $name took $((SECONDS - started)) s" >&2
done
