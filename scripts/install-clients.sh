#!/usr/bin/env bash
# Installs the Python client into .venv, and what the tests of other clients need: Go, grpcurl and
# the browser-use library. Run it after install-deps.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

has() { command -v "$1" >/dev/null; }
fail() { echo "error: $*" >&2; exit 1; }
pip_install() { "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"; }

# once NAME INPUTS COMMAND...: runs COMMAND unless it has succeeded with these INPUTS.
once() {
    local stamp=.venv/$1.installed
    [[ -f $stamp && $(<"$stamp") == "$2" ]] && return
    echo "installing $1" >&2
    "${@:3}"
    echo "$2" >"$stamp"
}

install_go() {
    local package missing=() as_root=(env DEBIAN_FRONTEND=noninteractive) packages=(
        golang-go golang-google-genproto-dev golang-google-grpc-dev golang-google-protobuf-dev
        libprotobuf-dev protobuf-compiler protoc-gen-go protoc-gen-go-grpc
    )
    has dpkg-query || fail "the Go example's test needs these Debian packages: ${packages[*]}"
    for package in "${packages[@]}"; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0
    if ((EUID != 0)); then
        has sudo || fail "run this as root, then try again: apt-get install ${missing[*]}"
        as_root=(sudo "${as_root[@]}")
    fi
    local apt=("${as_root[@]}" apt-get -q -o DPkg::Lock::Timeout=300)
    echo "installing: ${missing[*]}" >&2
    { "${apt[@]}" update && "${apt[@]}" install -y --no-install-recommends "${missing[@]}"; } ||
        fail "apt-get failed; install these, then try again: ${missing[*]}"
}

# Debian has no grpcurl.
install_grpcurl() {
    [[ ! -x .venv/bin/grpcurl ]] || return 0
    if has grpcurl; then
        ln -sf "$(command -v grpcurl)" .venv/bin/grpcurl
        return
    fi
    has micromamba || fail "put grpcurl on PATH, or micromamba to install it with, then try again"
    echo "installing grpcurl" >&2
    rm -rf .venv/grpcurl
    micromamba create --quiet --yes --prefix "$PWD/.venv/grpcurl" --channel conda-forge grpcurl
    ln -sf ../grpcurl/bin/grpcurl .venv/bin/grpcurl
}

# It pins its dependencies exactly, and not to our versions, so it gets a virtualenv of its own.
install_browser_use() {
    python3 -m venv .venv/browser-use
    pip_install .venv/browser-use --requirement examples/recipes/requirements-browser-use.txt
}

[[ -x .venv/bin/pip ]] || fail "run scripts/install-deps.sh first"

install_go
install_grpcurl
once browser-use "$(cksum <examples/recipes/requirements-browser-use.txt)" install_browser_use
# The install generates files from the protos, so it is repeated when either changes or goes.
client_inputs() {
    cat proto/borrowser/v1/*.proto clients/python/{pyproject.toml,hatch_build.py} | cksum
}
[[ -f clients/python/src/borrowser/_reasons.py ]] || rm -f .venv/client.installed
once client "$PWD $(client_inputs)" \
    pip_install .venv --no-build-isolation --no-deps --editable clients/python
