# shellcheck shell=bash
# What the runbooks of docs/operations.md need in Kubernetes. Source it in this folder, after applying admin.yaml.

k() { kubectl --namespace tensorhold "$@"; }
psctl() { k exec psctl -- psctl "$@"; }
map_of() { k exec "$1" -- cat /var/lib/tensorhold/map.json; }
etcdctl() {
  k exec --stdin etcd-0 -- etcdctl --endpoints https://localhost:2379 \
    --cacert /keys/etcd-ca.crt --cert /keys/etcd-server.crt --key /keys/etcd-server.key "$@"
}

# A StatefulSet has no gaps, so stopping an owner stops those after it, and starting one starts those before it.
# A rolling restart is `kubectl rollout restart`.
is_wanted() { (($(k get statefulset/ps --output 'jsonpath={.spec.replicas}') > ${1#ps-})); }
scale_to() { k scale statefulset/ps --replicas "$1"; }
start_owner() { is_wanted "$1" || scale_to $((${1#ps-} + 1)); }
stop_owner() { { ! is_wanted "$1" || scale_to "${1#ps-}"; } && k wait --for=delete "pod/$1" --timeout 30m; }

# `kubectl apply -k` would also set the number of replicas. A pod sees a changed Secret after a minute or two.
send_keys() {
  local deadline=$((SECONDS + 300))
  k patch secret owner-keys --patch "data: {authorized_keys: $(base64 --wrap 0 keys/authorized_keys)}" || return
  until k exec "$1" -- cat /keys/authorized_keys | cmp --silent - keys/authorized_keys; do
    ((SECONDS < deadline)) || { echo "$1 has not got the new keys" >&2 && return 1; }
    sleep 5
  done
  k exec "$1" -- sh -c 'kill -HUP 1'
}
