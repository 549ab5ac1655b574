#!/usr/bin/env bash
# Runs every test that needs an NVIDIA GPU, then the CUDA kernels under compute-sanitizer. Build first, with `make test`.
set -euo pipefail
cd "$(dirname "$0")/.."
export WAYRA_BIN_DIR=${WAYRA_BIN_DIR:-$PWD/build/bin}
export PATH=$PWD/.deps/oracles/bin:$PATH
wayra=$WAYRA_BIN_DIR/wayra

# Without a GPU the tests would be skipped, and pass.
devices=$("$wayra" devices)
for name in cuda0 opencl0 vulkan0; do
  if ! grep "^$name" <<<"$devices"; then
    echo "error: there is no device $name:" >&2
    echo "$devices" >&2
    exit 1
  fi
done

# The reference takes most of the time, so the cases are shared among processes.
test_ops() {
  echo "ops test $*"
  seq 1 8 | xargs -P 8 -I{} "$wayra" ops test -t 2 --shard {}/8 "$@" | grep -vE '^  [A-Z_0-9]+ +[0-9]+ passed'
}
test_ops -dev cuda --full
test_ops -dev cuda --baseline-gpu
test_ops -dev opencl
test_ops -dev vulkan
"$wayra" ops test -dev cuda --large -p large

python3 -m pytest -q tests/e2e/test_{models,encoders,placement,adapters,family_steps}.py -k 'cuda or opencl or vulkan'

printf '%s\n' memcheck initcheck racecheck synccheck |
  xargs -P 4 -I{} compute-sanitizer --tool {} --error-exitcode 1 \
    "$wayra" ops test -dev cuda -o GRAPH,MUL_MAT_ID,FLASH_ATTN_EXT,GATED_DELTA_NET --shard 1/8
