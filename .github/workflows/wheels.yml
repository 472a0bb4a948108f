# Builds and tests the wheels. For a tag it also publishes them, with PyPI's trusted publishing.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    container:
      image: debian:12
      options: --privileged # bubblewrap mounts the root that the wheels are tested in
    timeout-minutes: 120
    steps:
      - name: Install what the Makefile and the actions need
        run: apt-get update && apt-get install -y bzip2 ca-certificates curl git make python3
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: make wheels
      - run: make test-wheels
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/upslope-*
          if-no-files-found: error

  publish:
    if: startsWith(github.ref, 'refs/tags/')
    needs: build
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
