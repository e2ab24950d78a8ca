# shellcheck shell=bash
# Each way of installing the Python package, in a clean environment outside the checkout. By default
# only a wheel is tried, on the README's example; --full runs the package's tests on every way.
need_apt gcc libc6-dev git python3 python3-dev python3-venv
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

commit_copy "$scratch/clone"
# The tests about GPUs load the stand-in driver from this build.
[[ -z $FULL ]] || build release tests/cuda/libcuda.so.1

# new_environment NAME
new_environment() {
    echo "dev: installing the Python package by way of: $1" >&2
    environment=$scratch/venv-$1
    PATH=/usr/bin:$PATH python3 -m venv "$environment"
}

# try_install LINKS_LIBSENNIT PIP_ARGUMENT...
try_install() {
    local links=$1 report=$scratch/report status=0
    "$environment/bin/pip" install --quiet "${@:2}"
    check test "$(ldd "$environment"/lib/*/site-packages/sennit/_native.*.so |
        grep -cE 'libsennit|libibverbs')" = "$links"
    check test "$(cd "$scratch" && "$environment/bin/python" clone/examples/hello.py)" = "HELLO over shm"
    [[ -n $FULL ]] || return 0
    "$environment/bin/pip" install --quiet --constraint requirements-dev.txt \
        --requirement bindings/python/requirements.txt pytest pytest-timeout
    (cd "$scratch" && "$environment/bin/pytest" -q --junitxml "$report" clone/bindings/python/tests) ||
        status=$?
    tally_report junit "$report" "$status"
}

new_environment wheel
"$environment/bin/pip" wheel --quiet --no-deps --wheel-dir "$scratch/wheels" "$scratch/clone"
try_install 0 "$scratch"/wheels/sennit-*.whl

if [[ -n $FULL ]]; then
    new_environment clone
    try_install 0 "$scratch/clone[dask]"

    new_environment git-url
    try_install 0 "git+file://$scratch/clone"

    new_environment system-library
    need_apt meson ninja-build pkgconf
    meson setup "$scratch/build" --prefix "$scratch/usr" --libdir lib -Dtests=disabled >/dev/null
    meson install -C "$scratch/build" >/dev/null
    export PKG_CONFIG_PATH=$scratch/usr/lib/pkgconfig LD_LIBRARY_PATH=$scratch/usr/lib
    try_install 1 --config-settings=setup-args=-Dsystem_library=true "$scratch/clone"
fi
