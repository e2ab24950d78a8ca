# shellcheck shell=bash
# What `./dev fuzz` and `./dev test fuzz` share.

FUZZ_DIR=$ROOT/build/fuzz
FUZZ_TARGETS=()
for source in tests/fuzz/*.c; do
    FUZZ_TARGETS+=("$(basename "$source" .c)")
done

build_fuzzers() {
    local log
    need_apt clang libclang-rt-14-dev libcmocka-dev llvm meson ninja-build openssl pkgconf python3
    if [[ ! -e $FUZZ_DIR/build.ninja ]]; then
        log=$(CC=clang meson setup -Doptimization=1 -Db_ndebug=false -Db_lundef=false \
            -Db_sanitize=address,undefined -Dc_args=-fsanitize=fuzzer-no-link -Dtools=false \
            -Dtests=enabled "$FUZZ_DIR" 2>&1) || die "$log"
    fi
    echo "dev: building build/fuzz" >&2
    ninja --quiet -j "$(nproc)" -C "$FUZZ_DIR" "${FUZZ_TARGETS[@]/#/tests/fuzz/fuzz-}"
}

# seed_corpus DIRECTORY: adds fixed noise, which most targets read as a long session.
seed_corpus() {
    mkdir -p "$1"
    python3 - "$1" <<'PYTHON'
import pathlib, random, sys
for seed in range(32):
    pathlib.Path(sys.argv[1], f"noise-{seed}").write_bytes(random.Random(seed).randbytes(32 * seed))
PYTHON
}

# run_fuzzer TARGET [ARG...]: prints the totals, or the end of the log if the target fails.
run_fuzzer() {
    local target=$1 found=$FUZZ_DIR/found/$1 launcher=() status=0
    [[ -f tests/fuzz/$target.c ]] || die "the fuzz targets are: ${FUZZ_TARGETS[*]}"
    # Clang 14's sanitizers crash at random on kernels that spread mappings over 32 bits.
    ! setarch -R true 2>/dev/null || launcher=(setarch -R)
    mkdir -p "$found"
    UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 \
        ASAN_OPTIONS=allocator_may_return_null=1:quarantine_size_mb=64 \
        "${launcher[@]}" "$FUZZ_DIR/tests/fuzz/fuzz-$target" -artifact_prefix="$found/" \
        -error_exitcode=1 -timeout=60 -max_len=2048 -len_control=0 -malloc_limit_mb=64 "${@:2}" \
        >"$found/log" 2>&1 || status=$?
    if ((status != 0)); then
        tail -n 80 "$found/log"
        return "$status"
    fi
    echo "$target: $(grep -E 'DONE|^Executed' "$found/log")"
}
