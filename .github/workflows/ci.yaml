# Untested: actionlint passes this file, but it has never run on GitHub. docs/architecture.md describes it.
name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    # Naming the shell turns on pipefail.
    shell: bash

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        # Some tests run earlier releases, from the history.
        with: {persist-credentials: false, fetch-depth: 0}
      - name: Get micromamba
        run: |
          "$CONDA/bin/conda" create --yes --prefix "$RUNNER_TEMP/conda" --override-channels --channel conda-forge micromamba
      # The script needs root on Debian 12, and its tests make namespaces and cgroups.
      - name: Run everything that needs no cluster
        run: |
          docker run --rm --init --privileged --volume "$PWD:/checkout:ro" --volume "$RUNNER_TEMP/conda:/conda:ro" \
            python:3.11-bookworm sh -ec '
              ln -s /conda/bin/micromamba /usr/local/bin/
              cp -R /checkout /src
              /src/.ci/run --no-cluster'

  # The local cluster needs cgroup v1, which these runners lack.
  cluster:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with: {persist-credentials: false}
      - name: Test the image and the chart on kind
        run: |
          "$CONDA/bin/conda" create --yes --prefix "$RUNNER_TEMP/conda" --override-channels --channel conda-forge prometheus
          PATH=$PATH:$RUNNER_TEMP/conda/bin make e2e CLUSTER=kind

  publish:
    if: github.event_name == 'push' && github.ref_type == 'tag'
    needs: [checks, cluster]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
      # Cosign signs with this workflow's identity, so there is no key to keep.
      id-token: write
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with: {persist-credentials: false}
      - uses: sigstore/cosign-installer@faadad0cce49287aee09b3a48701e75088a2c6ad # v4.0.0
      - name: Name the image and the chart
        run: |
          {
            echo "VERSION=${GITHUB_REF_NAME#v}"
            echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}"
            echo "CHARTS=ghcr.io/${GITHUB_REPOSITORY,,}/charts"
          } >>"$GITHUB_ENV"
      - name: Build everything before anything is published
        run: |
          make release IMAGE="$IMAGE"
          if [[ ! -d dist/$VERSION ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but the code's version is $(ls dist)."
            exit 1
          fi
          docker build --platform linux/amd64 --tag "$IMAGE:$VERSION" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.version=$VERSION" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .
          docker run --rm "$IMAGE:$VERSION" demo --duration 2s
      - name: Sign in to the registry
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      # The image goes first, since the chart and the manifests name it.
      - name: Publish and sign the image
        run: |
          docker push "$IMAGE:$VERSION"
          pushed=$(docker inspect --format '{{index .RepoDigests 0}}' "$IMAGE:$VERSION")
          cosign sign --yes "$pushed"
          cosign attest --yes --type cyclonedx --predicate "dist/$VERSION/tpuguard-$VERSION.cdx.json" "$pushed"
          echo "- Image: $pushed" >>"$RUNNER_TEMP/notes"
      - name: Publish and sign the chart
        run: |
          helm push "dist/$VERSION/tpuguard-$VERSION.tgz" "oci://$CHARTS" 2>&1 | tee "$RUNNER_TEMP/pushed"
          pushed=$CHARTS/tpuguard@$(sed -n 's/^Digest: //p' "$RUNNER_TEMP/pushed")
          cosign sign --yes "$pushed"
          echo "- Chart: oci://$pushed" >>"$RUNNER_TEMP/notes"
      - name: Sign the checksums and publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cosign sign-blob --yes --bundle "dist/$VERSION/SHA256SUMS.sigstore.json" "dist/$VERSION/SHA256SUMS"
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file "$RUNNER_TEMP/notes" "dist/$VERSION"/*
