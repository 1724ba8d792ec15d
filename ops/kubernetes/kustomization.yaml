# Three owners with two copies, and their etcd. docs/deployment.md has the steps, which first fill the folder keys.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tensorhold

# namespace.yaml is applied by itself: listed here, `kubectl delete -k` would take the volumes with it.
resources:
  - etcd.yaml
  - owners.yaml

images:
  - name: tensorhold
    newName: tensorhold # where you have pushed it
    newTag: 0.1.0
  - name: tensorhold-etcd
    newName: tensorhold-etcd # likewise
    newTag: 0.1.0

# With fixed names, a change restarts nothing by itself, and the Job needs no kustomization.
generatorOptions:
  disableNameSuffixHash: true

configMapGenerator:
  - name: owners
    literals:
      - TENSORHOLD_ETCD=https://etcd-0.etcd.tensorhold.svc:2379,https://etcd-1.etcd.tensorhold.svc:2379,https://etcd-2.etcd.tensorhold.svc:2379
      - TENSORHOLD_CLUSTER=main
      # These two are read only when the cluster is made. Allow about four partitions for each owner to come.
      - TENSORHOLD_PARTITIONS=12
      - TENSORHOLD_COPIES=2
      - TENSORHOLD_CHECKPOINT_EVERY=5m
      - TENSORHOLD_LOG_FORMAT=json
  - name: etcd
    literals:
      - ETCD_INITIAL_CLUSTER=etcd-0=https://etcd-0.etcd.tensorhold.svc:2380,etcd-1=https://etcd-1.etcd.tensorhold.svc:2380,etcd-2=https://etcd-2.etcd.tensorhold.svc:2380
      - ETCD_DATA_DIR=/var/lib/etcd/data
      - ETCD_LISTEN_CLIENT_URLS=https://0.0.0.0:2379
      - ETCD_LISTEN_PEER_URLS=https://0.0.0.0:2380
      - ETCD_LISTEN_METRICS_URLS=http://0.0.0.0:2381
      - ETCD_CLIENT_CERT_AUTH=true
      - ETCD_PEER_CLIENT_CERT_AUTH=true
      - ETCD_AUTO_COMPACTION_RETENTION=1h
      - ETCD_LOG_PACKAGE_LEVELS=auth=ERROR # or each request of an owner gets a warning about common names

secretGenerator:
  - name: owner-keys
    files: [keys/owner.key, keys/authorized_keys, keys/etcd-ca.crt, keys/etcd-client.crt, keys/etcd-client.key]
  - name: etcd-keys
    files: [keys/etcd-ca.crt, keys/etcd-server.crt, keys/etcd-server.key]
  - name: worker-key
    files: [keys/worker.key]
