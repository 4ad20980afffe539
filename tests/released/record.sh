#!/usr/bin/env bash
# record.sh COMMIT: write tests/released/VERSION from that commit's own code. Run it once for each release.
# It needs .venv, helm and cc, and a commit from 0.2.0 on.
set -euo pipefail
die() { echo "record.sh: $*" >&2; exit 2; }

(($# == 1)) || die "usage: record.sh COMMIT"
cd "$(dirname "$(readlink -f "$0")")/../.."
project=$PWD
version=$(git show "$1:agent/tpuguard/__init__.py" | sed -n 's/^__version__ = "\(.*\)"$/\1/p')
[[ ! -e tests/released/$version ]] || die "tests/released/$version exists, and a release never changes."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
folder=$scratch/$version
mkdir "$folder"
git archive --prefix source/ "$1" | tar -x -C "$scratch"
cp tests/test_released.py "$scratch/source/tests/"
cd "$scratch/source"

cp deploy/helm/tpuguard/values.yaml "$folder"
# The pages that it names to its users. A docstring or a comment is for someone with that source at hand.
grep -rhI 'docs/' agent job/tpuguard_job deploy/helm deploy/monitoring/rules.yaml | grep -vE '^\s*("""|#)' |
  grep -oE 'docs/[a-z-]+\.md(#[a-z0-9-]+)?' | LC_ALL=C sort -u >"$folder/links.txt"
PATH=$PATH:$project/.tools/bin PYTHONPATH=$PWD/agent RECORD_RELEASE_IN=$folder TPUGUARD_TEST_ALL=1 \
  "$project/.venv/bin/pytest" --quiet tests/test_released.py
mv "$folder" "$project/tests/released/"
