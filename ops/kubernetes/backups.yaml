# The volume of admin.yaml, in a file of its own so that deleting that pod keeps the backups.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: backups
  namespace: tensorhold
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 100Gi }
