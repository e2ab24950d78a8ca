# shellcheck shell=bash
# What ./dev and its parts share.
#
# A part is one file, scripts/{test,lint,bench}.d/NAME.sh. It is sourced in a shell of its own at
# the project's root, under `set -euo pipefail`, with the user's arguments in "$@" and these
# functions defined. FULL is 1 under `./dev test --full`, and otherwise empty. A test part reports
# through run_pytest, run_meson_tests, check or tally; one that reports no pass has failed.

ROOT=$PWD
VENV=$ROOT/build/venv
FULL=${FULL-}
LAUNCHER=()

# Nothing started from here may offer itself to the network.
export SENNIT_INTERFACES=lo

die() {
    echo "dev: $*" >&2
    exit 1
}

# one_at_a_time WHAT COMMAND...: parts run side by side, and share the system, the builds and the venv.
one_at_a_time() {
    mkdir -p "$ROOT/build"
    (
        flock 9
        "${@:2}" 9>&-
    ) 9>"$ROOT/build/$1.lock"
}

# need_apt PACKAGE...: installs those that are missing on Debian 12, and names them elsewhere.
need_apt() {
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0
    if ! grep -qsx VERSION_CODENAME=bookworm /etc/os-release; then
        echo "dev: if the next step fails, install what Debian 12 calls: ${missing[*]}" >&2
        return 0
    fi
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    echo "dev: about to install with ${as_root[*]:+sudo }apt-get: ${missing[*]}" >&2
    one_at_a_time apt "${as_root[@]}" apt-get update -qq
    one_at_a_time apt "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# need_optional_headers: all whose presence changes what a build makes.
need_optional_headers() {
    # No build depends on a header that was missing.
    [[ -e /usr/include/infiniband/verbs.h && -e /usr/include/rdma/rdma_cma.h ]] ||
        touch core/transport/verbs/library.h
    need_apt libcmocka-dev libfabric-dev libibverbs-dev librdmacm-dev libssl-dev
}

install_requirements() {
    local file stamp
    [[ -x $VENV/bin/pip ]] || PATH=/usr/bin:$PATH python3 -m venv "$VENV"
    for file; do
        stamp=$VENV/installed-${file//\//-}
        if ! cmp -s "$file" "$stamp"; then
            echo "dev: installing $file" >&2
            "$VENV/bin/pip" install --quiet --requirement "$file"
            cp "$file" "$stamp"
        fi
    done
}

# need_pip [FILE...]: puts build/venv first on PATH, with requirements-dev.txt and these installed.
# shellcheck disable=SC2120 # Only the parts pass files.
need_pip() {
    need_apt python3 python3-venv
    one_at_a_time venv install_requirements requirements-dev.txt "$@"
    export PATH=$VENV/bin:$PATH VIRTUAL_ENV=$VENV
}

# need_conda DIRECTORY PACKAGE...: an environment there with these packages of conda-forge.
need_conda() {
    [[ $(cat "$1/dev-packages" 2>/dev/null) != "${*:2}" ]] || return 0
    command -v micromamba >/dev/null || die "install micromamba, which is to fetch: ${*:2}"
    echo "dev: installing from conda-forge: ${*:2}" >&2
    rm -rf "$1"
    micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$@"
    echo "${*:2}" >"$1/dev-packages"
}

# set_up_build DIRECTORY OPTION...: unless it has these options already.
set_up_build() {
    local dir=$1 again=() log
    shift
    [[ $(cat "$dir/dev-options" 2>/dev/null) != "$*" ]] || return 0
    [[ ! -e $dir/build.ninja ]] || again=(--reconfigure)
    log=$(meson setup "${again[@]}" "$@" "$dir" 2>&1) || die "$log"
    echo "$*" >"$dir/dev-options"
}

# configure VARIANT: sets up build/VARIANT and exports it as TEST_BUILD_DIR.
configure() {
    local dir=$ROOT/build/$1 options=(-Dwerror=true -Dexamples=true)
    # Nobody times the other variants, and this builds them much sooner.
    [[ $1 == release ]] || options+=(-Doptimization=1 -Ddebug=false -Dc_args=-g1)
    case $1 in
    release) ;;
    general) options+=(-Dfast_paths=false) ;;
    asan) options+=('-Db_sanitize=address,undefined' -Db_ndebug=false -Db_lto=false) ;;
    tsan) options+=(-Db_sanitize=thread -Db_ndebug=false -Db_lto=false) ;;
    *) die "there is no variant '$1'; the variants are: release general asan tsan" ;;
    esac
    need_apt gcc libc6-dev meson ninja-build pkgconf
    if pkg-config --exists cmocka; then
        options+=(-Dtests=enabled)
    else
        options+=(-Dtests=disabled)
    fi
    if pkg-config --exists 'libfabric >= 1.17'; then
        options+=(-Dlibfabric=enabled)
    else
        options+=(-Dlibfabric=disabled)
    fi
    one_at_a_time "$1" set_up_build "$dir" "${options[@]}"
    # The sanitizers of GCC 12 crash at random on kernels that spread mappings over 32 bits.
    LAUNCHER=()
    if [[ $1 == [at]san ]] && setarch -R true 2>/dev/null; then
        LAUNCHER=(setarch -R)
    fi
    export TEST_BUILD_DIR=$dir
    export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 TSAN_OPTIONS=halt_on_error=1
}

# build VARIANT [TARGET...]: the same, and compiles it. VARIANT is release, general, asan or tsan.
build() {
    configure "$1"
    echo "dev: building build/$1" >&2
    one_at_a_time "$1" ninja --quiet -j "$(nproc)" -C "$TEST_BUILD_DIR" "${@:2}"
}

# isolate_network: other projects' tools listen on every address, so where it can, LAUNCHER gives
# what it starts a network of its own, which has only loopback.
isolate_network() {
    # shellcheck disable=SC2016 # It is for the inner shell to expand.
    local isolated=(unshare --map-root-user --net sh -c
        'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"' sh)
    if "${isolated[@]}" true 2>/dev/null; then
        LAUNCHER+=("${isolated[@]}")
    fi
}

# tally PASSED FAILED [SKIPPED]: adds to the totals of ./dev test.
tally() {
    echo "$1 $2 ${3:-0}" >>"$TALLY"
}

# check COMMAND...: counts a command as one test. Call it with a program, or with a function that
# ends in one, because `set -e` does not hold inside.
check() {
    if "$@"; then tally 1 0; else tally 0 1; fi
}

# tally_report FORMAT FILE STATUS: counts a runner's report; a runner that crashed is a failure.
tally_report() {
    python3 scripts/count_tests.py "$@" >>"$TALLY" || tally 0 1
    rm -f "$2"
}

# run_pytest DIRECTORY [ARG...]: runs and counts a suite, or only the file or case that ARG names.
# Passes on --full. Set PYTEST_ENV=(NAME=VALUE...) for variables that only pytest should see.
run_pytest() {
    local report status=0 first=${2-}
    [[ ! -e ${first%%::*} ]] || shift
    need_pip
    report=$(mktemp)
    "${LAUNCHER[@]}" env "${PYTEST_ENV[@]}" \
        python -m pytest -q -rsfE --junitxml "$report" ${FULL:+--full} "$@" || status=$?
    tally_report junit "$report" "$status"
}
PYTEST_ENV=()

# For a suite whose cases mostly wait, and may run side by side.
# shellcheck disable=SC2034 # Only the parts use it.
PYTEST_PARALLEL=(--numprocesses "$(($(nproc) < 7 ? $(nproc) + 2 : 8))" --dist worksteal)

# run_pytest_with_asan DIRECTORY [ARG...]: the same for a suite that loads build/asan's library into
# Python, which needs the runtime loaded first and never frees all of its own memory.
run_pytest_with_asan() {
    local PYTEST_ENV=("LD_PRELOAD=$(cc -print-file-name=libasan.so)"
        ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1)
    run_pytest "$@"
}

# run_meson_tests VARIANT [ARG...]: builds, runs `meson test`, and counts each cmocka case.
# Set MESON_TARGETS=(TARGET...) to build only those.
run_meson_tests() {
    local status=0
    need_apt libcmocka-dev
    build "$1" "${MESON_TARGETS[@]}"
    rm -f "$TEST_BUILD_DIR/meson-logs/testlog.json"
    "${LAUNCHER[@]}" meson test -C "$TEST_BUILD_DIR" --no-rebuild --print-errorlogs "${@:2}" ||
        status=$?
    tally_report meson "$TEST_BUILD_DIR/meson-logs/testlog.json" "$status"
}
MESON_TARGETS=()

# sources PATTERN...: the project's files that match, committed or not, one to a line.
sources() {
    local file
    need_apt git
    git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
        [[ ! -e $file ]] || echo "$file"
    done
}

# commit_copy DIRECTORY: makes a repository there with the working tree's files, and nothing built.
commit_copy() {
    mkdir "$1"
    sources . | tar --create --files-from - | tar --extract --directory "$1"
    git -C "$1" init --quiet
    git -C "$1" add --all
    git -C "$1" -c user.name=test -c user.email=test@localhost commit --quiet --message test
}

# need_abi_tools: what abi/gate.py runs on.
need_abi_tools() {
    need_apt abigail-tools binutils g++
    need_pip
}

# abi_gate [--update | --freeze VERSION]
abi_gate() {
    need_abi_tools
    build release
    python abi/gate.py --library "$TEST_BUILD_DIR/capi/libsennit.so.1" "$@"
}
