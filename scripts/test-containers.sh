#!/usr/bin/env bash
# Runs integration/containers on images of the programs that `cargo build` made. The images stand
# on the official ones, or on those that BORROWSER_{BASE,POSTGRES,REDIS}_IMAGE name, or with
# BORROWSER_TEST_IMAGES=debian, on those that .ci/build-images makes.
# Usage: test-containers.sh [PYTEST ARGUMENT]...
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/lib.sh

if ! docker info >/dev/null 2>&1; then
    [[ ${BORROWSER_REQUIRE_DOCKER:-} != 1 ]] || fail "the container suite needs a Docker engine"
    echo "LEFT OUT: the container suite (integration/containers), because no Docker engine runs"
    exit 0
fi
scripts/install-deploy.sh

# use_debian NAME...: builds those images if need be, and selects them.
use_debian() {
    [[ ${BORROWSER_TEST_IMAGES:-} == debian ]] || return 0
    local selection
    selection=$(.ci/build-images "$@")
    # shellcheck disable=SC2086,SC2163
    export $selection
}

build_ours() (
    programs=${BORROWSER_TEST_BIN_DIR:-${CARGO_TARGET_DIR:-target}/debug}
    # Users deploy the checkout's target/prebuilt, and debug programs honour failpoints.
    context=$(mktemp -d -t borrowser-images.XXXXXX)
    trap 'rm -rf "$context"' EXIT
    mkdir -p "$context/target/prebuilt"
    cp --parents --preserve=mode .dockerignore deploy/compose/make-secrets "$context"
    for program in borrowser harness-svc vault-svc; do
        strip -o "$context/target/prebuilt/$program" "$programs/$program"
    done
    for service in vault harness; do
        echo "building borrowser-test/$service" >&2
        # The machine's network, where its mirror is known to be reachable.
        log=$(docker build --network host --force-rm --file deploy/Dockerfile \
            ${BORROWSER_BASE_IMAGE:+--build-arg "BASE_IMAGE=$BORROWSER_BASE_IMAGE"} \
            --target "$service-prebuilt" --tag "borrowser-test/$service" \
            --label borrowser-test "$context" 2>&1) || fail "$(tail -n 30 <<<"$log")"
    done
    # The images of earlier programs.
    docker image prune --force --filter label=borrowser-test >/dev/null
)

use_debian base
build_ours &
ours=$!
trap 'wait' EXIT
use_debian postgres redis
wait "$ours"

cd integration
# Ryuk, testcontainers' reaper, is one more image to pull. The fixtures remove what they start.
export TESTCONTAINERS_RYUK_DISABLED=true
exec ../.venv/bin/pytest containers "$@"
