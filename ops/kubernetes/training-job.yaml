# An example: four copies of the load generator. Put your own image and command in its place.
apiVersion: batch/v1
kind: Job
metadata:
  name: training
  namespace: tensorhold
spec:
  parallelism: 4
  completions: 4
  backoffLimit: 20 # a trainer that dies loses only its step
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tensorhold
        app.kubernetes.io/component: trainer
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7420
        runAsGroup: 7420
        fsGroup: 7420
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: trainer
          image: tensorhold-trainer:0.1.0 # where you have pushed it
          args: [--steps, "10000", --pause, "0"]
          env:
            - name: TENSORHOLD_ADDR
              value: ps-0.ps.tensorhold.svc:7420,ps-1.ps.tensorhold.svc:7420,ps-2.ps.tensorhold.svc:7420
            - { name: TENSORHOLD_KEY_FILE, value: /keys/worker.key }
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: key, mountPath: /keys, readOnly: true }
      volumes:
        - name: key
          secret: { secretName: worker-key, defaultMode: 288 } # 0440
