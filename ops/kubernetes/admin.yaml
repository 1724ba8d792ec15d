# A place to run psctl as an admin. Whoever may exec into it is one, so between uses:
#   kubectl --namespace tensorhold delete pod/psctl secret/admin-key
apiVersion: v1
kind: Pod
metadata:
  name: psctl
  namespace: tensorhold
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  securityContext:
    runAsNonRoot: true
    runAsUser: 7420
    runAsGroup: 7420
    fsGroup: 7420
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: psctl
      image: tensorhold:0.1.0 # where you have pushed it
      command: [sleep, infinity]
      workingDir: /backups
      env:
        - name: TENSORHOLD_ADDR
          value: ps-0.ps.tensorhold.svc:7420,ps-1.ps.tensorhold.svc:7420,ps-2.ps.tensorhold.svc:7420
        - { name: TENSORHOLD_KEY_FILE, value: /keys/admin.key }
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: backups, mountPath: /backups }
        - { name: key, mountPath: /keys, readOnly: true }
  volumes:
    - name: backups
      persistentVolumeClaim: { claimName: backups }
    - name: key
      secret: { secretName: admin-key, defaultMode: 288 } # 0440
