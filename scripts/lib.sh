# What the scripts share. The functions that install must run in the repository's root.

has() { command -v "$1" >/dev/null; }
fail() { echo "error: $*" >&2; exit 1; }
pip_install() { "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"; }

# need PACKAGE CHECK...: adds PACKAGE to `missing` unless CHECK succeeds. Not every system has dpkg.
missing=()
need() { "${@:2}" >/dev/null 2>&1 || missing+=("$1"); }

# apt_install PACKAGE...: installs those that are missing.
apt_install() {
    local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
    for package in "$@"; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0
    has apt-get || fail "install these (Debian's names), then try again: ${missing[*]}"
    if ((EUID != 0)); then
        has sudo || fail "run this as root, then try again: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    echo "installing: ${missing[*]}" >&2
    { "${apt[@]}" update && "${apt[@]}" install -y --no-install-recommends "${missing[@]}"; } ||
        fail "apt-get failed; install these, then try again: ${missing[*]}"
}

# conda_install PROGRAM [VERSION]: into .venv, for what Debian 12 lacks or has too old.
conda_install() {
    has micromamba || fail "$1 is missing. The tests need on PATH either micromamba, or grpcurl and" \
        "kustomize (and Compose 2, where Docker runs). Install one or the other, then try again"
    echo "installing $1 into .venv" >&2
    rm -rf ".venv/tools/$1"
    micromamba create --quiet --yes --prefix "$PWD/.venv/tools/$1" --channel conda-forge "$1${2:+=$2}"
    ln -sf "../tools/$1/bin/$1" .venv/bin/
}

# once NAME INPUTS COMMAND...: runs COMMAND unless it has succeeded with these INPUTS.
once() {
    local stamp=.venv/$1.installed
    [[ -f $stamp && $(<"$stamp") == "$2" ]] && return
    echo "installing $1" >&2
    "${@:3}"
    echo "$2" >"$stamp"
}

# The Go programs are built with no module download, from the libraries in this folder.
GO_LIBRARIES=/usr/share/gocode/src

need_go() {
    local library
    need golang-go has go
    for library in genproto grpc protobuf; do
        need "golang-google-$library-dev" test -d "$GO_LIBRARIES/google.golang.org/$library"
    done
    need protobuf-compiler has protoc
    need libprotobuf-dev protoc --descriptor_set_out=/dev/null google/protobuf/duration.proto
    need protoc-gen-go has protoc-gen-go
    need protoc-gen-go-grpc has protoc-gen-go-grpc
}
