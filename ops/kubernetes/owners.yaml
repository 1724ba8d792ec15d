apiVersion: v1
kind: Service
metadata:
  name: ps
spec:
  clusterIP: None
  # An owner becomes ready by catching up from its peers, so they must find it before. Clients must also find
  # one that is stopping, to hear its goodbye.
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
  maxUnavailable: 1 # with two copies, two owners may have both of a partition's
  selector:
    matchLabels:
      app.kubernetes.io/name: tensorhold
      app.kubernetes.io/component: owner
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ps # the pods' names are the owners'
spec:
  serviceName: ps
  replicas: 3 # after `kubectl scale`, write the new number here too, or the next `kubectl apply` undoes it
  podManagementPolicy: Parallel # after a stop of all owners, ps-0 may need ps-2 to become ready
  minReadySeconds: 10 # an owner that has just come back may yet be given further copies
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
      # Not required: with fewer nodes than owners, or volumes that are bound to one node, a pod would never run.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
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
            - { name: TENSORHOLD_ADVERTISE, value: "$(TENSORHOLD_NAME).ps.tensorhold.svc:7420" }
            - name: TENSORHOLD_HOST # a partition's copies go to different nodes
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - { name: TENSORHOLD_KEY_FILE, value: /keys/owner.key }
            - { name: TENSORHOLD_AUTHORIZED_KEYS, value: /keys/authorized_keys }
            - { name: TENSORHOLD_ETCD_CA, value: /keys/etcd-ca.crt }
            - { name: TENSORHOLD_ETCD_CERT, value: /keys/etcd-client.crt }
            - { name: TENSORHOLD_ETCD_KEY, value: /keys/etcd-client.key }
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
          # /readyz waits until the owner has all its copies, and so a rolling restart does too.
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
          requests: { storage: 50Gi } # six times the memory: checkpoints, a tag or two, and the journal
