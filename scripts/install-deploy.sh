#!/usr/bin/env bash
# Installs what the tests of deploy/ need beyond `install-deps.sh test`, which must have run.
set -euo pipefail
cd "$(dirname "$0")/.."

has() { command -v "$1" >/dev/null; }
fail() { echo "error: $*" >&2; exit 1; }

install_python_packages() {
    # The copy is made last, so an interrupted install is repeated.
    local wanted=integration/requirements-deploy.txt installed=.venv/requirements-deploy.txt
    cmp -s "$wanted" "$installed" && return
    echo "installing Python packages into .venv" >&2
    .venv/bin/pip install --quiet --disable-pip-version-check --requirement "$wanted" \
        --constraint integration/requirements.txt
    cp "$wanted" "$installed"
}

# from_conda PROGRAM VERSION: for what Debian 12 lacks, or has too old.
from_conda() {
    has micromamba || fail "install $1 $2 or later, or micromamba, then try again"
    echo "installing $1 into .venv" >&2
    rm -rf ".venv/tools/$1"
    micromamba create --quiet --yes --prefix "$PWD/.venv/tools/$1" --channel conda-forge "$1=$2"
    ln -sf "../tools/$1/bin/$1" .venv/bin/
}

install_debootstrap() {
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
    echo "installing: debootstrap" >&2
    { "${as_root[@]}" apt-get update -q && "${as_root[@]}" apt-get install -qy debootstrap; } ||
        fail "install debootstrap, or set the images' variables (docs/deployment.md)"
}

[[ -x .venv/bin/pip ]] || fail "run scripts/install-deps.sh first"
PATH=$PWD/.venv/bin:$PATH:/usr/sbin

install_python_packages
has kustomize || from_conda kustomize 5.8

# The rest is for the container suite, which is left out where no engine runs.
docker info >/dev/null 2>&1 || exit 0
[[ -x .venv/bin/docker-compose ]] || docker compose version >/dev/null 2>&1 ||
    from_conda docker-compose 2.40
[[ ${BORROWSER_TEST_IMAGES:-} != debian ]] || has debootstrap || install_debootstrap
