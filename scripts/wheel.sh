# shellcheck shell=bash
# ./dev wheel: builds dist/sennit-VERSION-cp311-abi3-manylinux_2_28_ARCH.whl.
#
# The compiler is conda-forge's, since it links to an older glibc than the host's. 2.28 is the
# oldest of those that has memfd_create. The Python is the oldest that the package supports.
glibc=2.28
tools=$ROOT/build/wheel-tools
machine=$(uname -m)
platform=linux-${machine/x86_64/64}

need_conda "$tools" python=3.11 "gcc_$platform=14" "sysroot_$platform=$glibc" rdma-core \
    pkg-config python-build auditwheel patchelf wheel

built=$(mktemp -d)
trap 'rm -rf "$built"' EXIT
echo "dev: building the wheel" >&2
# The environment is not activated, since that would bring flags of its own.
export PATH=$tools/bin:$PATH CC=$machine-conda-linux-gnu-gcc AR=$machine-conda-linux-gnu-ar
export CFLAGS="-isystem $tools/include"
python -m build --wheel --outdir "$built" -Csetup-args=-Dpython.allow_limited_api=true \
    -Csetup-args=-Drdma=enabled -Ccompile-args="-j$(nproc)" >"$built/log" 2>&1 ||
    die "$(tail -n 60 "$built/log")"

# This compiler always adds a search path into its environment, where users' hosts must not look.
wheel unpack --dest "$built/files" "$built"/*.whl >/dev/null
patchelf --remove-rpath "$built"/files/*/sennit/*.so
wheel pack --dest-dir "$built" "$built"/files/* >/dev/null
auditwheel repair --plat "manylinux_${glibc/./_}_$machine" --only-plat \
    --wheel-dir dist "$built"/*.whl
