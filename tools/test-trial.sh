#!/usr/bin/env bash
# Types the README's trial into the shell of `make trial`, and checks what a reader is told to expect.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# shellcheck disable=SC2016 # The backticks are Markdown's.
sed -n '/^## Try it on a cluster/,/^## [^T]/p' README.md | sed -n '/^```sh/,/^```$/{/^```/d;p}' >"$scratch/typed"
# The shell stops at the first command that fails. That must be the last, which finds a suspect and so exits with 1.
status=0
tools/trial.sh -e "$scratch/typed" 2>&1 </dev/null | tee "$scratch/shown" || status=$?
((status == 1)) || { echo "The README's trial ended with code $status, and not with 1." >&2; exit 1; }
for expected in '^Guard: on' "^tensorcore_util: \['79" '^1 of 1 TPU node is protected' 'announce their close: 1 of 1' \
  '^Job default/llama has a bad pod: .* ran out of memory'; do
  grep -q "$expected" "$scratch/shown" || { echo "The README's trial did not show: $expected" >&2; exit 1; }
done
