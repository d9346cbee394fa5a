# Builds and tests the wheels of a release, and attaches them to it. The runners have no GPU.
name: wheels

on:
  release:
    types: [published]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        # glibc 2.28, as torch's wheels need, and CUDA 12, whose code runs on the drivers for both 12 and 13.
        include:
          - { runner: ubuntu-24.04, image: "pytorch/manylinux2_28-builder:cuda12.9" }
          - { runner: ubuntu-24.04-arm, image: "pytorch/manylinuxaarch64-builder:cuda12.9" }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.image }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: make wheel PYTHON=/opt/python/cp312-cp312/bin/python CUDA_HOME=/usr/local/cuda TORCH=torch==2.10.0
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/
          if-no-files-found: error

  test:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        python: ["3.11", "3.13"]
        torch: ["torch==2.10.0", torch]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v5
        with:
          name: ${{ matrix.runner }}
          path: dist
      - run: .ci/test-wheel python '${{ matrix.torch }}'

  attach:
    if: github.event_name == 'release'
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: built
      - run: gh release upload "$TAG" built/*/*.whl built/ubuntu-24.04/*.tar.gz
        env:
          TAG: ${{ github.event.release.tag_name }}
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
