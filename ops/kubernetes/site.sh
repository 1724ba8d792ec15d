# shellcheck shell=bash
# What the runbooks of docs/operations.md need in Kubernetes. Source it in this folder, after applying admin.yaml.

k() { kubectl --namespace tensorhold "$@"; }
psctl() { k exec psctl -- psctl "$@"; }

# A StatefulSet cannot leave out one pod, so this stops them all. A rolling restart is `kubectl rollout restart`.
scale_to() { k scale statefulset/ps --replicas "$1"; }
stop_owner() { scale_to 0 && k wait --for=delete "pod/$1" --timeout 30m; }
start_owner() { (($(k get statefulset/ps --output 'jsonpath={.spec.replicas}') > ${1#ps-})) || scale_to $((${1#ps-} + 1)); }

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
