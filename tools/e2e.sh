#!/usr/bin/env bash
# Builds the image, starts a throwaway cluster, runs tests/e2e in it, and stops it.
#   e2e.sh local|kind [pytest arguments]
set -euo pipefail
cd "$(dirname "$0")/.."

export E2E_IMAGE=localhost/tpuguard:e2e
tests=(.venv/bin/pytest tests/e2e --timeout 400 --durations 5 "${@:2}")

case ${1:-} in
  local)
    tools/cluster.sh install
    make wheelhouse ARGS=
    tools/cluster.sh build $E2E_IMAGE . --quiet
    trap 'tools/cluster.sh down' EXIT
    tools/cluster.sh up
    tools/cluster.sh exec "${tests[@]}"
    ;;
  kind)
    KUBECONFIG=$(mktemp)
    export KUBECONFIG
    docker build -t $E2E_IMAGE .
    kind create cluster --name tpuguard-e2e --wait 3m
    trap 'kind delete cluster --name tpuguard-e2e; rm -f "$KUBECONFIG"' EXIT
    kind load docker-image --name tpuguard-e2e $E2E_IMAGE
    "${tests[@]}"
    ;;
  *) echo "e2e.sh: CLUSTER must be local or kind" >&2; exit 2 ;;
esac
