name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # The oldest system that taper supports, and the one whose clang-format defines the style.
    container: debian:12
    timeout-minutes: 90
    steps:
      - run: apt-get update -qq && apt-get install -y -qq git make
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: ~/.cache
          key: ci-${{ github.sha }}
          restore-keys: ci-
      - run: bash .ci/run
