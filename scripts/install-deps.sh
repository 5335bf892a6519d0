#!/usr/bin/env bash
# Installs whatever `make demo` or `make test` needs and this machine lacks.
# Usage: install-deps.sh [demo|test]
set -euo pipefail
cd "$(dirname "$0")/.."

purpose=${1:-test}
missing=()

has() { command -v "$1" >/dev/null; }
fail() { echo "error: $*" >&2; exit 1; }

# need PACKAGE CHECK...: PACKAGE is missing unless CHECK succeeds.
need() { "${@:2}" >/dev/null 2>&1 || missing+=("$1"); }

# Where the harness looks. A snap or another wrapper on PATH cannot run in its sandbox.
has_chromium() {
    local binary
    for binary in "${BORROWSER_CHROMIUM:-}" /usr/lib/chromium/chromium \
        /usr/lib{,64}/chromium-browser/chromium-browser /opt/google/chrome/chrome; do
        [[ ! -x $binary ]] || return 0
    done
    return 1
}
has_font() { [[ -n $(find /usr/share/fonts -name '*.[ot]t[fc]' -print -quit) ]]; }
has_postgres() { has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb'; }

find_missing_packages() {
    need build-essential has cc
    need chromium has_chromium
    need bubblewrap has bwrap
    need fonts-dejavu-core has_font
    need python3-venv python3 -c 'import ensurepip, venv'
    need curl has curl
    need openssl has openssl
    if [[ $purpose == test ]]; then
        need postgresql has_postgres
        need redis-server has redis-server
        need xvfb has Xvfb
    fi
}

install_packages() {
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    has apt-get || fail "install these (Debian's names), then try again: $*"
    if ((EUID != 0)); then
        has sudo || fail "run this as root, then try again: apt-get install $*"
        as_root=(sudo "${as_root[@]}")
    fi
    echo "installing: $*" >&2
    { "${as_root[@]}" apt-get update -q && "${as_root[@]}" apt-get install -qy --no-install-recommends "$@"; } ||
        fail "apt-get failed; install these, then try again: $*"
}

install_rust_components() {
    cargo fmt --version >/dev/null 2>&1 && cargo clippy --version >/dev/null 2>&1 && return
    has rustup || fail "install rustfmt and clippy, then try again"
    rustup component add rustfmt clippy
}

install_venv() {
    # The copy is made last, so an interrupted install is repeated.
    local wanted=integration/requirements.txt installed=.venv/requirements.txt
    [[ -x .venv/bin/python ]] && cmp -s "$wanted" "$installed" && return
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || fail "python3 must be 3.11 or newer"
    echo "installing Python packages into .venv" >&2
    python3 -m venv .venv
    .venv/bin/pip install --quiet --disable-pip-version-check --requirement "$wanted"
    cp "$wanted" "$installed"
}

[[ $purpose == demo || $purpose == test ]] || fail "usage: $0 [demo|test]"
[[ $(uname) == Linux ]] || fail "browsers are sandboxed with bubblewrap, which needs Linux"
has cargo || fail "install Rust (https://rustup.rs), then try again"

find_missing_packages
((${#missing[@]} == 0)) || install_packages "${missing[@]}"
[[ $purpose == demo ]] || install_rust_components
install_venv
