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
    steps:
      - uses: actions/checkout@v4
      # The minimum Rust version, as in Cargo.toml.
      - run: rustup toolchain install 1.100 --profile default && rustup default 1.100
      - uses: actions/setup-node@v6
        with:
          node-version: 26
      - run: .ci/run

  deny:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: EmbarkStudios/cargo-deny-action@v2
