# shellcheck shell=bash
# Shared by the Python package's parts of ./dev.

# install_python_package: installs this checkout into build/venv, as a user's pip would.
install_python_package() {
    need_apt gcc libc6-dev python3-dev
    need_pip bindings/python/requirements.txt
    echo "dev: installing the Python package" >&2
    pip install --quiet --force-reinstall --no-deps .
}
