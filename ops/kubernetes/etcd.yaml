# Three members of etcd, which hold the map of partitions and nothing else. Any one of them may be away.
apiVersion: v1
kind: Service
metadata:
  name: etcd
spec:
  clusterIP: None
  publishNotReadyAddresses: true # no member is ready before it has found another
  selector:
    app.kubernetes.io/name: tensorhold
    app.kubernetes.io/component: etcd
  ports:
    - { name: clients, port: 2379 }
    - { name: peers, port: 2380 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: etcd
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tensorhold
      app.kubernetes.io/component: etcd
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: etcd
spec:
  serviceName: etcd
  replicas: 3 # those of ETCD_INITIAL_CLUSTER; it does not grow with the owners
  podManagementPolicy: Parallel # the first member cannot become ready alone
  selector:
    matchLabels:
      app.kubernetes.io/name: tensorhold
      app.kubernetes.io/component: etcd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tensorhold
        app.kubernetes.io/component: etcd
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # their variables could read like etcd's settings
      securityContext:
        runAsNonRoot: true
        runAsUser: 7420
        runAsGroup: 7420
        fsGroup: 7420
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: tensorhold
                    app.kubernetes.io/component: etcd
      containers:
        - name: etcd
          image: tensorhold-etcd
          envFrom:
            - configMapRef: { name: etcd }
          env:
            - name: ETCD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - { name: ETCD_ADVERTISE_CLIENT_URLS, value: "https://$(ETCD_NAME).etcd.tensorhold.svc:2379" }
            - { name: ETCD_INITIAL_ADVERTISE_PEER_URLS, value: "https://$(ETCD_NAME).etcd.tensorhold.svc:2380" }
            - { name: ETCD_TRUSTED_CA_FILE, value: /keys/etcd-ca.crt }
            - { name: ETCD_CERT_FILE, value: /keys/etcd-server.crt }
            - { name: ETCD_KEY_FILE, value: /keys/etcd-server.key }
            - { name: ETCD_PEER_TRUSTED_CA_FILE, value: /keys/etcd-ca.crt }
            - { name: ETCD_PEER_CERT_FILE, value: /keys/etcd-server.crt }
            - { name: ETCD_PEER_KEY_FILE, value: /keys/etcd-server.key }
          ports:
            - { name: clients, containerPort: 2379 }
            - { name: peers, containerPort: 2380 }
            - { name: health, containerPort: 2381 }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 256Mi }
          # /health fails without a quorum, which no restart would mend. So there is no liveness probe.
          readinessProbe:
            httpGet: { path: /health, port: health }
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/etcd }
            - { name: keys, mountPath: /keys, readOnly: true }
      volumes:
        - name: keys
          secret: { secretName: etcd-keys, defaultMode: 288 } # 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 2Gi }
