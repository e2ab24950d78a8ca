# shellcheck shell=bash
# Each fuzz target briefly, from a fixed seed and with no corpus but its noise.
source scripts/fuzzing.sh
source scripts/stress.sh
declare -A runs=([formats]=100000 [api]=600 [datagrams]=150 [tls]=60 [wire]=150)

build_fuzzers
for target in "${FUZZ_TARGETS[@]}"; do
    corpus=$FUZZ_DIR/brief/$target
    rm -rf "$corpus"
    seed_corpus "$corpus"
    check_or_skip run_fuzzer "$target" -seed=1 -runs=$((runs[$target] * (FULL ? 2 : 1))) "$corpus"
done
