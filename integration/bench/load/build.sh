#!/usr/bin/env bash
# Builds the load program as FOLDER/load, from Debian's Go packages. With --lint, also checks it.
# Usage: build.sh FOLDER [--lint]
set -euo pipefail

mkdir -p "${1:?usage: $0 FOLDER [--lint]}"
folder=$(realpath "$1")
cd "$(dirname "$0")"
export GO111MODULE=off GOPATH=$folder/go:/usr/share/gocode CGO_ENABLED=0

# generate PACKAGE ROOT FILE...: Go stubs for the files, which are relative to ROOT.
generate() {
    local file options=()
    for file in "${@:3}"; do
        options+=("--go_opt=M$file=$1" "--go-grpc_opt=M$file=$1")
    done
    protoc --proto_path "$2" --go_out "$folder/go/src" --go-grpc_out "$folder/go/src" \
        "${options[@]}" "${@:3}"
}

rm -rf "$folder/go"
mkdir -p "$folder/go/src"
mapfile -t api < <(cd ../../../proto && printf '%s\n' borrowser/v1/*.proto)
generate stubs/borrowser ../../../proto "${api[@]}"
generate stubs/etcd . etcd.proto

if [[ ${2:-} == --lint ]]; then
    diff /dev/null <(gofmt -d .)
    go vet .
fi
go build -o "$folder/load" .
