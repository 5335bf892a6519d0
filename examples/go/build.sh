#!/bin/sh
# Builds the example from the protos with Debian's Go packages, and no module download.
# Usage: build.sh OUTPUT
set -eu
output=$(realpath "${1:?usage: build.sh OUTPUT}")
cd "$(dirname "$0")"

gopath=$(mktemp -d)
trap 'rm -rf "$gopath"' EXIT
mkdir "$gopath/src"

# The protos name no Go package, so each is mapped to one here.
protos="locks sessions state versions"
set --
for name in $protos; do
    mapping="Mborrowser/v1/$name.proto=borrowser/v1;pb"
    set -- "$@" "--go_opt=$mapping" "--go-grpc_opt=$mapping" "borrowser/v1/$name.proto"
done
protoc -I ../../proto --go_out="$gopath/src" --go-grpc_out="$gopath/src" "$@"

GO111MODULE=off GOPATH="$gopath:/usr/share/gocode" go build -trimpath -o "$output" .
