name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the package's version
        run: |
          version=$(jq -r .version package.json)
          test "$GITHUB_REF_NAME" = "v$version"
          echo "VERSION=$version" >> "$GITHUB_ENV"
          echo "REGISTRY=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >> "$GITHUB_ENV"
      - uses: docker/setup-buildx-action@v3
      - uses: azure/setup-helm@v4
      - name: Log in
        env:
          TOKEN: ${{ secrets.GITHUB_TOKEN }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
      - name: Publish the image
        run: docker buildx build --platform linux/amd64,linux/arm64 --tag "$REGISTRY/restock:$VERSION" --push .
      - name: Publish the chart, naming that image
        run: |
          yq --inplace '.image.repository = strenv(REGISTRY) + "/restock"' charts/restock/values.yaml
          helm package charts/restock
          helm push "restock-$VERSION.tgz" "oci://$REGISTRY/charts"
