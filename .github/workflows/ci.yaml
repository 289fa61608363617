name: ci

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        node: [20, 24]
    # The kubelet tests use Debian's containerd, and need root and namespaces of their own.
    container:
      image: node:${{ matrix.node }}-bookworm
      options: --privileged --init --volume /tmp
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$PWD"
      - run: bash .ci/run
