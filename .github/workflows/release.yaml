name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  binary:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    # Node.js does not support single executables on Intel macOS. If that one fails, the release goes on without it.
    continue-on-error: ${{ matrix.runner == 'macos-15-intel' }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      # The binary is this Node.js with the bundle inside.
      - uses: actions/setup-node@v7
        with:
          node-version: 24
          check-latest: true
      - run: npm run binary
      - run: node scripts/with-deps.js scripts/release/archive.ts
      - uses: actions/upload-artifact@v7
        with:
          name: archive-${{ matrix.runner }}
          path: build/release
          if-no-files-found: error

  publish:
    needs: [test, binary]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      # For keyless signing.
      id-token: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 24
      - name: Check the tag against the package and the changelog
        run: |
          node scripts/with-deps.js scripts/release/notes.ts "$GITHUB_REF_NAME" > "$RUNNER_TEMP/notes.md"
          echo "VERSION=${GITHUB_REF_NAME#v}" >> "$GITHUB_ENV"
          echo "REGISTRY=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >> "$GITHUB_ENV"
      - uses: actions/download-artifact@v8
        with:
          pattern: archive-*
          path: build/release
          merge-multiple: true
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - uses: docker/setup-buildx-action@v4
      - uses: azure/setup-helm@v5
      - uses: sigstore/cosign-installer@v4.0.0
      - name: Log in
        env:
          TOKEN: ${{ secrets.GITHUB_TOKEN }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
      - name: Publish and sign the image
        run: |
          docker buildx build --platform linux/amd64,linux/arm64 --tag "$REGISTRY/restock:$VERSION" --push \
            --metadata-file "$RUNNER_TEMP/image.json" .
          digest=$(jq -er '."containerimage.digest"' "$RUNNER_TEMP/image.json")
          cosign sign --yes "$REGISTRY/restock@$digest"
          echo "DIGEST=$digest" >> "$GITHUB_ENV"
      - name: Publish and sign the chart
        shell: bash
        run: |
          node scripts/with-deps.js scripts/release/chart.ts --image "$REGISTRY/restock" --digest "$DIGEST" \
            --runbooks "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/docs/troubleshooting.md"
          helm push "build/release/restock-$VERSION.tgz" "oci://$REGISTRY/charts" 2>&1 | tee "$RUNNER_TEMP/pushed"
          digest=$(grep -Po '^Digest: \Ksha256:\w+' "$RUNNER_TEMP/pushed")
          cosign sign --yes "$REGISTRY/charts/restock@$digest"
      - name: Write the manifests, and sign every file
        run: |
          node scripts/with-deps.js scripts/release/install.ts --image "$REGISTRY/restock" --digest "$DIGEST"
          node scripts/with-deps.js scripts/release/krew.ts --homepage "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          node scripts/with-deps.js scripts/release/sign.ts --keyless
      - name: Publish the release
        env:
          GH_TOKEN: ${{ secrets.GITHUB_TOKEN }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file "$RUNNER_TEMP/notes.md" build/release/*
