name: CI

on:
  push:
    branches: [main]
    tags: ['v*']
  pull_request:

permissions:
  contents: read

jobs:
  run:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        command:
          - .ci/run
          - ./dev test --frameworks
          - ./dev test --slurm=24.11
          - ./dev test --slurm=26.05
          - ./dev test --portable
          - ./dev test --wheel
    container:
      image: debian:12
      # The sandbox makes namespaces, mounts and device files, and needs a first process that reaps.
      options: --privileged --init
    steps:
      # Without git, the checkout would be an archive, and the linters would find no files.
      - run: apt-get update && apt-get install --yes --no-install-recommends git ca-certificates bzip2
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: ${{ matrix.command }}

  packages:
    if: startsWith(github.ref, 'refs/tags/')
    runs-on: ubuntu-latest
    timeout-minutes: 120
    container:
      image: debian:12
      # The plugins for other releases of Slurm are built in roots of other Debians.
      options: --privileged --init
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends git ca-certificates
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: ./dev package
      - run: ./dev package --slurm=24.11
      - run: ./dev package --slurm=26.05
      - uses: actions/upload-artifact@v4
        with:
          name: dlrun-${{ github.ref_name }}
          path: |
            build/packages/
            build/slurm-*/packages/
          if-no-files-found: error
