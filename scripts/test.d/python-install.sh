# shellcheck shell=bash
# Each way of installing the Python package from a clean clone, in a new environment outside the
# checkout, on the README's example. --full also runs the package's tests on the wheel, with the
# newest CPython. Arguments choose among the ways: wheel, git_url and system_library.
need_apt gcc libc6-dev git python3 python3-dev python3-venv
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

commit_copy "$scratch/clone"
# shellcheck disable=SC2016 # The backticks are Markdown's.
sed -n '/^```python$/,/^```$/ { /^```$/q; /^```/!p }' README.md >"$scratch/example.py"

# runs_example PYTHON...
runs_example() {
    test "$(cd "$scratch" && timeout 60 "$@" example.py)" = "HELLO over shm"
}

# install_with PYTHON LINKS_LIBSENNIT PIP_ARGUMENT...: leaves the new environment in $environment.
install_with() {
    echo "dev: with $("$1" --version): pip install ${*:3}" >&2
    environment=$(mktemp -d -p "$scratch")
    "$1" -m venv "$environment"
    "$environment/bin/pip" install --quiet --no-compile "${@:3}"
    check test "$(ldd "$environment"/lib/python3.??/site-packages/sennit/_native.*.so |
        grep -cE 'libsennit|libibverbs')" = "$2"
    check runs_example "$environment/bin/python"
}

# run_suite: the package's tests, in that environment.
run_suite() {
    local status=0
    # The tests about GPUs load the stand-in driver from this build.
    build release tests/cuda/libcuda.so.1
    "$environment/bin/pip" install --quiet --no-compile --constraint requirements-dev.txt \
        --requirement bindings/python/requirements.txt pytest pytest-timeout
    (cd "$scratch" && "$environment/bin/pytest" -q --junitxml report clone/bindings/python/tests) ||
        status=$?
    tally_report junit "$scratch/report" "$status"
}

try_wheel() {
    local tools=$scratch/clone/build/wheel-tools newest=$ROOT/build/newest-python wheel libraries
    if ! command -v micromamba >/dev/null; then
        echo "dev: skipping the wheel, whose compiler is installed with micromamba" >&2
        tally 0 0 1
        return
    fi
    "$scratch/clone/dev" wheel
    wheel=$(ls "$scratch"/clone/dist/sennit-*-cp311-abi3-manylinux_2_28_*.whl)

    # The oldest CPython, cffi and glibc that it claims.
    install_with "$tools/bin/python" 0 "$wheel" 'cffi==1.15.*'
    libraries=$(echo "$tools"/*-conda-linux-gnu/sysroot/lib64)
    check runs_example "$libraries/ld-2.28.so" --library-path "$libraries:$tools/lib" \
        "$environment/bin/python"
    readelf --dynamic "$environment"/lib/python3.??/site-packages/sennit/*.so >"$scratch/dynamic"
    check test "$(grep -cE 'RPATH|RUNPATH' "$scratch/dynamic")" = 0

    need_conda "$newest" python=3.14 python-gil
    install_with "$newest/bin/python" 0 "$wheel"
    [[ -z $FULL ]] || run_suite
}

try_git_url() {
    install_with /usr/bin/python3 0 "git+file://$scratch/clone"
}

try_system_library() {
    local pc
    build release
    meson install -C "$TEST_BUILD_DIR" --quiet --no-rebuild --destdir "$scratch/root"
    pc=$(find "$scratch/root" -name sennit.pc)
    # A sysroot would move Python's headers too.
    sed -i "s|^prefix=|&$scratch/root|" "$pc"
    PKG_CONFIG_PATH=${pc%/*} LD_LIBRARY_PATH=${pc%/*/*} \
        install_with /usr/bin/python3 1 --config-settings=setup-args=-Dsystem_library=true \
        "$scratch/clone[dask]"
    LD_LIBRARY_PATH=${pc%/*/*} check "$environment/bin/python" -I -c 'import sennit.dask'
}

(($# > 0)) || set -- wheel git_url system_library
for way; do
    declare -F "try_$way" >/dev/null || die "the ways are: wheel git_url system_library"
    "try_$way"
done
