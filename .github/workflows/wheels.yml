name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install "cibuildwheel>=4,<5" build
      - run: python -m cibuildwheel --output-dir wheelhouse .
      - if: runner.os == 'Linux'
        run: |
          python -m cibuildwheel --output-dir wheelhouse src/transports/epoll
          python -m cibuildwheel --output-dir wheelhouse src/transports/uring
      - if: matrix.os == 'ubuntu-latest'
        run: |
          python -m build --sdist --outdir wheelhouse .
          python -m build --sdist --outdir wheelhouse src/transports/epoll
          python -m build --sdist --outdir wheelhouse src/transports/uring
      - uses: actions/upload-artifact@v4
        with:
          name: distributions-${{ matrix.os }}
          path: wheelhouse/
