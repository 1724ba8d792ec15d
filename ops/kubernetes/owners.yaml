apiVersion: v1
kind: Service
metadata:
  name: ps
spec:
  clusterIP: None
  # Clients wait for an owner that is restoring, and must find one that is stopping, to hear its goodbye.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: tensorhold
    app.kubernetes.io/component: owner
  ports:
    - { name: requests, port: 7420 }
    - { name: metrics, port: 9420 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ps
spec:
  maxUnavailable: 1 # training waits while any owner is away, so a drain takes them one at a time
  selector:
    matchLabels:
      app.kubernetes.io/name: tensorhold
      app.kubernetes.io/component: owner
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ps # so that the pods have the members' names
spec:
  serviceName: ps
  replicas: 3
  podManagementPolicy: Parallel # owners start in any order
  selector:
    matchLabels:
      app.kubernetes.io/name: tensorhold
      app.kubernetes.io/component: owner
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tensorhold
        app.kubernetes.io/component: owner
    spec:
      # The last checkpoint must fit into this, or the stop is a crash. It is enough for 8 GiB at 20 MB/s.
      terminationGracePeriodSeconds: 600
      automountServiceAccountToken: false
      enableServiceLinks: false # their variables could read like psd's settings
      securityContext:
        runAsNonRoot: true
        runAsUser: 7420
        runAsGroup: 7420
        fsGroup: 7420
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tensorhold
              app.kubernetes.io/component: owner
      containers:
        - name: psd
          image: tensorhold
          envFrom:
            - configMapRef: { name: owners }
          env:
            - name: TENSORHOLD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - { name: TENSORHOLD_KEY_FILE, value: /keys/owner.key }
            - { name: TENSORHOLD_AUTHORIZED_KEYS, value: /keys/authorized_keys }
            - name: TENSORHOLD_THREADS # not the node's cores
              valueFrom:
                resourceFieldRef: { resource: requests.cpu }
          ports:
            - { name: requests, containerPort: 7420 }
            - { name: metrics, containerPort: 9420 }
          resources:
            requests: { cpu: "2", memory: 8Gi }
            limits: { memory: 8Gi } # --max-memory follows this
          # /healthz answers from the first moment, so a long restore needs no start-up probe.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/tensorhold }
            - { name: keys, mountPath: /keys, readOnly: true }
      volumes:
        - name: keys
          secret: { secretName: owner-keys, defaultMode: 288 } # 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi } # three checkpoints, the one being written, and a tag or two
