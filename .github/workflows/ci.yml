name: CI

on:
  push:
    branches: [main]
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
        command: [.ci/run, ./dev test --frameworks, ./dev test --slurm=24.11, ./dev test --slurm=26.05]
    container:
      image: debian:12
      # The sandbox makes namespaces, mounts and device files, and needs a first process that reaps.
      options: --privileged --init
    steps:
      # Without git, the checkout would be an archive, and the linters would find no files.
      - run: apt-get update && apt-get install --yes --no-install-recommends git ca-certificates
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: ${{ matrix.command }}
