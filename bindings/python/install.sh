# shellcheck shell=bash
# Shared by the Python package's parts of ./dev.

# install_python_package [REQUIREMENTS]: installs this checkout into build/venv, as a user's pip
# would, unless the same sources are there already.
install_python_package() {
    local stamp=$VENV/installed-sennit digest
    need_apt gcc libc6-dev python3-dev
    need_pip "${1:-bindings/python/requirements.txt}"
    digest=$(sources bindings/python capi core include 'meson*' pyproject.toml | xargs sha256sum |
        sha256sum)
    [[ $(cat "$stamp" 2>/dev/null) != "$digest" ]] || return 0
    echo "dev: installing the Python package" >&2
    rm -f "$stamp"
    one_at_a_time venv pip install --quiet --force-reinstall --no-deps .
    echo "$digest" >"$stamp"
}

# can_have_torch: whether use_torch can work here.
can_have_torch() {
    [[ -e $ROOT/build/torch/bin/torchrun ]] || command -v micromamba >/dev/null
}

# use_torch: from here on, build/torch stands in for build/venv. It has conda-forge's torch for CPUs,
# since PyPI's would bring gigabytes of CUDA, and this checkout's package.
use_torch() {
    local prefix=$ROOT/build/torch
    if [[ ! -e $prefix/bin/torchrun ]]; then
        echo "dev: installing torch" >&2
        micromamba create --yes --quiet --prefix "$prefix" --override-channels \
            --channel conda-forge pytorch-cpu=2.14.1 numpy pip
    fi
    VENV=$prefix
    install_python_package bindings/python/requirements-torch.txt
}

# test_without_the_gil: the tests about threads, on conda-forge's free-threaded CPython.
test_without_the_gil() {
    local prefix=$ROOT/build/free-threaded report status=0
    if [[ ! -e $prefix/bin/pytest ]]; then
        echo "dev: installing a free-threaded CPython" >&2
        micromamba create --yes --quiet --prefix "$prefix" --override-channels \
            --channel conda-forge python-freethreading=3.14 cffi numpy pip pytest pytest-timeout
    fi
    "$prefix/bin/pip" install --quiet --force-reinstall --no-deps .
    report=$(mktemp)
    "$prefix/bin/pytest" -q --junitxml "$report" \
        bindings/python/tests/test_{threads,waiting,lists,package}.py || status=$?
    tally_report junit "$report" "$status"
}
