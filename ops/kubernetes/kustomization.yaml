# Three owners. docs/deployment.md has the steps; `psctl keygen ops/kubernetes/keys` comes first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tensorhold

# namespace.yaml is applied by itself: listed here, `kubectl delete -k` would take the volumes with it.
resources:
  - owners.yaml

images:
  - name: tensorhold
    newName: tensorhold # where you have pushed it
    newTag: 0.1.0

# With fixed names, a change restarts nothing by itself, and the Job needs no kustomization.
generatorOptions:
  disableNameSuffixHash: true

configMapGenerator:
  - name: owners
    literals:
      # One entry for each replica of the StatefulSet. Their number changes only by backup and restore.
      - TENSORHOLD_MEMBERS=ps-0=ps-0.ps.tensorhold.svc:7420,ps-1=ps-1.ps.tensorhold.svc:7420,ps-2=ps-2.ps.tensorhold.svc:7420
      - TENSORHOLD_CHECKPOINT_EVERY=5m
      - TENSORHOLD_LOG_FORMAT=json

secretGenerator:
  - name: owner-keys
    files: [keys/owner.key, keys/authorized_keys]
  - name: worker-key
    files: [keys/worker.key]
