#!/usr/bin/env bash
# Installs the files of a release as docs/kubernetes.md says, outside the checkout, and runs a job under them.
# The checkout gives only the cluster and the tests.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
project=$PWD image=localhost/release/tpuguard
unset PYTHONPATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

tools/cluster.sh install
make --no-print-directory release DIST="$scratch" IMAGE=
cd "$scratch"/*/
version=${PWD##*/}
sha256sum --check --quiet SHA256SUMS

# The job's wheel must need nothing else, so it has an environment of its own, and no index.
"${PYTHON:-python3}" -m venv command
"${PYTHON:-python3}" -m venv job
command/bin/pip install --quiet "./tpuguard-$version-py3-none-any.whl"
job/bin/pip install --quiet --no-index "./tpuguard_job-$version-py3-none-any.whl"

tar -xf "tpuguard-$version-source.tar.gz"
make --no-print-directory -C "tpuguard-$version" wheelhouse ARGS=
export RELEASE=$PWD E2E_IMAGE=$image:$version
cd "$project"
trap 'tools/cluster.sh down; tools/cluster.sh forget "$E2E_IMAGE"; rm -rf "$scratch"' EXIT
tools/cluster.sh build "$E2E_IMAGE" "$RELEASE/tpuguard-$version" --quiet
tools/cluster.sh up
tools/cluster.sh exec .venv/bin/pytest tests/from_release --timeout 400 "$@"
