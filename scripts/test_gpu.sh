#!/usr/bin/env bash
# Runs every test that needs an NVIDIA GPU, then the kernels under compute-sanitizer. Build first, with `make test`.
set -euo pipefail
cd "$(dirname "$0")/.."
export WAYRA_BIN_DIR=${WAYRA_BIN_DIR:-$PWD/build/bin}
export PATH=$PWD/.deps/oracles/bin:$PATH
backends=$WAYRA_BIN_DIR/test_backends

# Without a GPU the tests would be skipped, and pass.
devices=$("$WAYRA_BIN_DIR/wayra" devices)
if ! grep '^cuda0' <<<"$devices"; then
  echo "error: there is no CUDA device:" >&2
  echo "$devices" >&2
  exit 1
fi

# The reference takes most of the time, so the cases are shared among processes.
export GTEST_TOTAL_SHARDS=8
seq 0 7 | xargs -P 8 -I{} env GTEST_SHARD_INDEX={} "$backends" --gtest_brief=1 --gtest_filter='*/cuda*' | grep -v UNFUSED
unset GTEST_TOTAL_SHARDS

python3 -m pytest -q tests/e2e/test_models.py tests/e2e/test_{encoders,placement,adapters}.py -k cuda

cases='*.Layers/cuda*:*.LinearOfRealSize/cuda:*.AttentionOverManyPages/cuda:*.Sample/cuda:*.GetRowsOfWeights/cuda'
printf '%s\n' memcheck initcheck racecheck synccheck |
  xargs -P 4 -I{} compute-sanitizer --tool {} --error-exitcode 1 "$backends" --gtest_brief=1 --gtest_filter="$cases" |
  grep -v UNFUSED
