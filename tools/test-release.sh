#!/usr/bin/env bash
# Installs the files of a release as docs/kubernetes.md says, outside the checkout, and runs a job under them.
# It also upgrades to them from the release before, whose chart and image it builds from the history.
# The checkout gives only the cluster and the tests.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
project=$PWD image=localhost/release/tpuguard
previous_commit=72cbd49 previous_version=0.2.0
if ! git cat-file -e "$previous_commit^{commit}" 2>/dev/null; then
  echo "test-release.sh: this clone lacks commit $previous_commit, which is release $previous_version." \
    "Run: git fetch --unshallow" >&2
  exit 2
fi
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
export PREVIOUS_SOURCE=$scratch/previous PREVIOUS_IMAGE=$image:$previous_version
cd "$project"

git archive --prefix previous/ "$previous_commit" | tar -x -C "$scratch"
# Its own pins, fetched as its `make wheelhouse` would, but with no environment made for that alone.
"$RELEASE/command/bin/pip" download --quiet --disable-pip-version-check --only-binary :all: --no-deps \
  --dest "$PREVIOUS_SOURCE/wheelhouse" \
  -r "$PREVIOUS_SOURCE/requirements/image.txt" -r "$PREVIOUS_SOURCE/requirements/build.txt"

clean_up() {
  tools/cluster.sh down
  # An image is missing if its build failed.
  tools/cluster.sh forget "$E2E_IMAGE" || true
  tools/cluster.sh forget "$PREVIOUS_IMAGE" || true
  rm -rf "$scratch"
}
trap clean_up EXIT
tools/cluster.sh build "$E2E_IMAGE" "$RELEASE/tpuguard-$version" --quiet
tools/cluster.sh build "$PREVIOUS_IMAGE" "$PREVIOUS_SOURCE" --quiet
tools/cluster.sh up
tools/cluster.sh exec .venv/bin/pytest tests/from_release --timeout 400 "$@"
