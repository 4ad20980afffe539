#!/usr/bin/env bash
# Starts the local cluster with one simulated TPU node, builds the images of the agent and of a job, and opens a
# shell there. Leaving the shell stops the cluster. Arguments go to that shell.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
export E2E_IMAGE=localhost/tpuguard:trial
job_image=localhost/trial-job:trial
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

echo "Fetching Kubernetes and building two images. The first time, that takes some minutes." >&2
tools/cluster.sh install
make --no-print-directory --silent wheelhouse ARGS=
.venv/bin/pip wheel --quiet --disable-pip-version-check --wheel-dir "$scratch" -c requirements/collectors.txt ./job jax
trap 'tools/cluster.sh down; tools/cluster.sh forget $job_image; tools/cluster.sh forget $E2E_IMAGE; rm -rf "$scratch"' EXIT
tools/cluster.sh build $E2E_IMAGE . --quiet >/dev/null
tools/cluster.sh build $job_image "$scratch" --quiet --file deploy/trial/Dockerfile >/dev/null
tools/cluster.sh up
tools/cluster.sh exec .venv/bin/python -c 'from tests.e2e.tpu_node import TpuNode; TpuNode().set_up()' </dev/null

echo "This shell has kubectl, helm and tpuguard. Type exit to stop the cluster." >&2
# shellcheck disable=SC2016 # The inner shell has the cluster's PATH.
tools/cluster.sh exec bash -c 'PATH=$PWD/.venv/bin:$PATH PS1="trial\$ " exec bash --norc "$@"' bash "$@"
