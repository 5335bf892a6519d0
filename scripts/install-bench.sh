#!/usr/bin/env bash
# Installs the benchmark's peers and the tools that build its load program, if they are missing.
# scripts/install-deps.sh installs the rest.
set -euo pipefail

fail() { echo "error: $*" >&2; exit 1; }

packages=(
    borgbackup etcd-server restic time
    golang-go golang-github-lib-pq-dev golang-google-grpc-dev golang-google-protobuf-dev
    libprotobuf-dev protobuf-compiler protoc-gen-go protoc-gen-go-grpc
)

command -v dpkg-query >/dev/null || fail "the benchmark needs these Debian packages: ${packages[*]}"

missing=()
for package in "${packages[@]}"; do
    status=$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) || true
    [[ $status == installed ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=(env DEBIAN_FRONTEND=noninteractive)
if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "run this as root, then try again: apt-get install ${missing[*]}"
    as_root=(sudo "${as_root[@]}")
fi
apt=("${as_root[@]}" apt-get -q -o DPkg::Lock::Timeout=300)
echo "installing: ${missing[*]}" >&2
{ "${apt[@]}" update && "${apt[@]}" install -y --no-install-recommends "${missing[@]}"; } ||
    fail "apt-get failed; install these, then try again: ${missing[*]}"
