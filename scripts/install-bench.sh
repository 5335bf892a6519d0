#!/usr/bin/env bash
# Installs the benchmark's peers and the tools that build its load program, if they are missing.
# scripts/install-deps.sh installs the rest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/lib.sh

apt_install borgbackup etcd-server restic time golang-github-lib-pq-dev "${GO_PACKAGES[@]}"
