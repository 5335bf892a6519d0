#!/usr/bin/env bash
# Installs the command from a git URL and from the packaged crates, and has each do the main job
# outside the checkout. It takes what is committed.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
# Unoptimised. A packaged crate lacks the workspace's profiles, and would get debug information.
export CARGO_PROFILE_DEV_DEBUG=false
build=(--debug --target-dir "${CARGO_TARGET_DIR:-$checkout/target}/packages")

git clone --quiet . "$stage/clone"
cd "$stage/clone"
cargo package --locked --no-verify --workspace --exclude borrowser-integration --target-dir "$stage/packaged"
cd "$stage"

cargo install "${build[@]}" --locked --git "file://$stage/clone" --root from-git borrowser

mkdir crates
siblings=()
for crate in packaged/package/*.crate; do
    tar -xf "$crate" -C crates
    folder=$(basename "$crate" .crate)
    [[ -f crates/$folder/LICENSE ]] || { echo "error: $folder has no licence" >&2; exit 1; }
    # They name each other by version, and no registry has them.
    [[ ${folder%-*} == borrowser ]] || siblings+=(--config "patch.crates-io.${folder%-*}.path='$stage/crates/$folder'")
done
rm -rf clone
cargo install "${build[@]}" "${siblings[@]}" --path crates/borrowser-[0-9]* --root from-crates

for installed in from-git from-crates; do
    "$checkout/.venv/bin/python" "$checkout/integration/demo.py" "$stage/$installed/bin/borrowser"
done
