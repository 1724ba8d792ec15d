# shellcheck shell=bash
# What the runbooks of docs/operations.md need on Compose. Source it in this folder, while the cluster runs.

psctl() { docker compose run --rm --no-TTY psctl "$@"; }
stop_owner() { docker compose stop "$1"; }
start_owner() { docker compose up --detach --no-build "$1"; }
map_of() { docker compose run --rm --no-deps --no-TTY --entrypoint cat "$1" /var/lib/tensorhold/map.json; }
etcdctl() {
  docker compose exec --no-TTY etcd etcdctl --endpoints https://localhost:2379 \
    --cacert /keys/etcd-ca.crt --cert /keys/etcd-server.crt --key /keys/etcd-server.key "$@"
}

# The owners share one volume of keys.
on_keys() { docker compose run --rm --no-deps --no-TTY --entrypoint sh keys -c "$1"; }
send_keys() {
  on_keys 'cat >/keys/owner/authorized_keys' <keys/authorized_keys &&
    docker compose exec --no-TTY "$1" sh -c 'kill -HUP 1'
}

mkdir -p keys && on_keys 'cat /keys/owner/authorized_keys' >keys/fetched && mv keys/fetched keys/authorized_keys
