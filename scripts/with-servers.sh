#!/usr/bin/env bash
# Runs a command beside a throwaway PostgreSQL and Redis on free loopback ports, which it finds
# in BORROWSER_TEST_POSTGRES_URL and BORROWSER_TEST_REDIS_URL. Both stop when it ends.
# Usage: with-servers.sh CMD...
set -euo pipefail
source "$(dirname "$0")/lib.sh"

(($# > 0)) || fail "usage: $0 CMD..."

# Debian keeps PostgreSQL's server programs off PATH.
postgres_bin=$(compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -n 1) || true
[[ -z $postgres_bin ]] || PATH=$(dirname "$postgres_bin"):$PATH
for program in initdb pg_ctl redis-server redis-cli; do
    has "$program" || fail "$program is missing; run scripts/install-deps.sh"
done

folder=$(mktemp -d -t borrowser-servers.XXXXXX)
redis_pid=

# PostgreSQL refuses to run as root.
as_postgres() (
    cd "$folder"
    ((EUID != 0)) || set -- setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups "$@"
    exec "$@"
)

stop_servers() {
    if [[ -n $redis_pid ]] && kill "$redis_pid" 2>/dev/null; then
        wait "$redis_pid" || true
    fi
    if [[ -f $folder/data/postmaster.pid ]]; then
        as_postgres pg_ctl stop --silent --pgdata data --mode immediate || true
    fi
    rm -rf "$folder"
}
trap stop_servers EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

free_port() {
    python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

start_postgres() {
    local port password
    password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
    echo "$password" >"$folder/password"
    ((EUID != 0)) || chown -R nobody "$folder"
    as_postgres initdb --pgdata data --username postgres --auth password --pwfile password \
        --encoding UTF8 --no-locale --no-sync >/dev/null
    port=$(free_port)
    cat >>"$folder/data/postgresql.conf" <<CONF
listen_addresses = '127.0.0.1'
port = $port
unix_socket_directories = ''
max_connections = 300
fsync = off
CONF
    as_postgres pg_ctl start --silent --wait --pgdata data --log postgres.log ||
        fail "PostgreSQL did not start: $(cat "$folder/postgres.log")"
    export BORROWSER_TEST_POSTGRES_URL=postgres://postgres:$password@127.0.0.1:$port/postgres
}

start_redis() {
    local port
    port=$(free_port)
    redis-server --bind 127.0.0.1 --port "$port" --save '' --dir "$folder" >"$folder/redis.log" &
    redis_pid=$!
    export BORROWSER_TEST_REDIS_URL=redis://127.0.0.1:$port
    for _ in {1..200}; do
        grep -qs 'Ready to accept connections' "$folder/redis.log" && return
        sleep 0.05
    done
    fail "Redis did not start: $(cat "$folder/redis.log")"
}

start_postgres
start_redis
"$@"
