#!/usr/bin/env bash
# Installs the benchmark's peers and the tools that build its load program, if they are missing.
# scripts/install-deps.sh installs the rest.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/lib.sh

need borgbackup has borg
need etcd-server has etcd
need restic has restic
need time test -x /usr/bin/time
need golang-github-lib-pq-dev test -d "$GO_LIBRARIES/github.com/lib/pq"
need_go
apt_install "${missing[@]}"
