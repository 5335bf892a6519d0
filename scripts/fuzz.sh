#!/usr/bin/env bash
# Runs each fuzzer for a while. Findings go to fuzz/artifacts.
# Usage: fuzz.sh [SECONDS]
set -euo pipefail
cd "$(dirname "$0")/.."

cargo fuzz --version >/dev/null 2>&1 || cargo install --locked --debug cargo-fuzz

seed() { mkdir -p "fuzz/corpus/$1" && cat >"fuzz/corpus/$1/seed-$2"; }
cookie='{"name":"a","value":"b","domain":".example.com","path":"/","expires":-1,"sameSite":"Lax"}'
origin='{"origin":"https://example.com","localStorage":[{"name":"k","value":"v"}],"indexedDB":[]}'
echo "{\"cookies\":[$cookie],\"origins\":[$origin]}" | seed state_file playwright
echo "[$cookie]" | seed state_file extension
echo "{\"cookies\":[$cookie],\"localStorage\":{\"example.com\":{\"k\":\"v\"}}}" | seed state_file steel
printf '#HttpOnly_.example.com\tTRUE\t/\tTRUE\t0\ta\tb\n' | seed state_file netscape
echo 'Cookie: a=b; c="d"' | seed state_file header
tar -cf - --blocking-factor 1 --format pax rustfmt.toml .ci/run | seed archive plain
tar -czf - rustfmt.toml | seed archive gzipped
echo -n 'socks5://me:secret@[::1]:1080' | seed text proxy

# The parsers have no unsafe code, so they need no sanitizer, and so no nightly compiler.
for target in $(cargo fuzz list); do
    cargo fuzz run --dev --sanitizer none "$target" -- -max_total_time="${1:-60}" -max_len=8192
done
