#!/usr/bin/env bash
# Prints the chart's rules as a plain Prometheus rules file. Arguments go to helm, as in --values FILE.
set -euo pipefail

root=$(dirname "$(readlink -f "$0")")/..

groups=$(helm template tpuguard "$root/deploy/helm/tpuguard" --kube-version 1.30.0 "$@" \
  --set image.repository=tpuguard --set monitoring.prometheusRule.enabled=true \
  --show-only templates/prometheusrule.yaml | sed -e '1,/^spec:$/d' -e 's/^  //' -e '/^$/d')
printf '# Generated from the chart by tools/rules.sh. Change its values, not this file.\n%s\n' "$groups"
