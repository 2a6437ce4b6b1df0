name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read
  id-token: write
  attestations: write

jobs:
  native:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, platform: "2_28" }
          - { runner: ubuntu-24.04, platform: musllinux_1_2 }
          - { runner: ubuntu-24.04-arm, platform: "2_28" }
          - { runner: macos-15, platform: auto }
          - { runner: windows-2025, platform: auto }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --out dist
          manylinux: ${{ matrix.platform }}
      - uses: actions/attest-build-provenance@v2
        with:
          subject-path: dist/*
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}-${{ matrix.platform }}
          path: dist

  pure:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist --wheel
        env:
          RESPGATE_BUILD: python
      - uses: actions/attest-build-provenance@v2
        with:
          subject-path: dist/*
      - uses: actions/upload-artifact@v4
        with:
          name: pure
          path: dist
