# Three owners with two copies, etcd, a load generator, Prometheus and Grafana. docs/deployment.md has the commands.
name: tensorhold

x-image: &image
  image: ${OWNER_IMAGE:-tensorhold}
  pull_policy: never # the service `keys` builds it

x-owner: &owner
  <<: *image
  restart: unless-stopped
  stop_grace_period: 10m # for the last checkpoint; a stop ends as soon as that is written
  read_only: true
  cap_drop: [ALL]
  environment:
    TENSORHOLD_CLUSTER: main
    TENSORHOLD_COPIES: 2 # read only when the cluster is made
    TENSORHOLD_ETCD: https://etcd:2379
    TENSORHOLD_ETCD_CA: /keys/etcd-ca.crt
    TENSORHOLD_ETCD_CERT: /keys/etcd-client.crt
    TENSORHOLD_ETCD_KEY: /keys/etcd-client.key
    TENSORHOLD_KEY_FILE: /keys/owner.key
    TENSORHOLD_AUTHORIZED_KEYS: /keys/authorized_keys
    TENSORHOLD_CHECKPOINT_EVERY: 1m
    TENSORHOLD_MAX_MEMORY: 2GiB
  depends_on: [etcd] # which therefore stops last, once the owners have handed their partitions over

services:
  certificates:
    image: ${ETCD_IMAGE:-tensorhold-etcd}
    build: { context: .., dockerfile: docker/Dockerfile, target: etcd }
    user: root # new volumes are root's
    entrypoint: [bash, /make-certificates, /keys, etcd]
    network_mode: none
    volumes: ["../ops/etcd/make-certificates:/make-certificates:ro", "admin-keys:/keys"]

  keys:
    image: ${OWNER_IMAGE:-tensorhold}
    build: { context: .., dockerfile: docker/Dockerfile }
    user: root
    entrypoint: [bash, /make-keys]
    network_mode: none
    healthcheck: { disable: true }
    volumes:
      - ./make-keys:/make-keys:ro
      - admin-keys:/keys/admin
      - owner-keys:/keys/owner
      - worker-keys:/keys/worker
      - etcd-keys:/keys/etcd
      - backups:/backups
    depends_on:
      certificates: { condition: service_completed_successfully }

  # One member, since more on the same host would fail together.
  etcd:
    image: ${ETCD_IMAGE:-tensorhold-etcd}
    pull_policy: never # the service `certificates` builds it
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    environment:
      ETCD_DATA_DIR: /var/lib/etcd/data
      ETCD_LISTEN_CLIENT_URLS: https://0.0.0.0:2379
      ETCD_ADVERTISE_CLIENT_URLS: https://etcd:2379
      ETCD_CLIENT_CERT_AUTH: "true"
      ETCD_TRUSTED_CA_FILE: /keys/etcd-ca.crt
      ETCD_CERT_FILE: /keys/etcd-server.crt
      ETCD_KEY_FILE: /keys/etcd-server.key
      ETCD_AUTO_COMPACTION_RETENTION: 1h
      ETCD_LOG_PACKAGE_LEVELS: auth=ERROR # or each request of an owner gets a warning about common names
    volumes: ["etcd-keys:/keys:ro", "etcd:/var/lib/etcd"]
    depends_on: &after-keys
      keys: { condition: service_completed_successfully }

  # To add an owner, copy one of these under a new name, with a new volume.
  ps-0:
    <<: *owner
    command: [--name, ps-0, --host, ps-0, --advertise, "ps-0:7420"]
    volumes: ["owner-keys:/keys:ro", "data-0:/var/lib/tensorhold"]

  ps-1:
    <<: *owner
    command: [--name, ps-1, --host, ps-1, --advertise, "ps-1:7420"]
    volumes: ["owner-keys:/keys:ro", "data-1:/var/lib/tensorhold"]

  ps-2:
    <<: *owner
    command: [--name, ps-2, --host, ps-2, --advertise, "ps-2:7420"]
    volumes: ["owner-keys:/keys:ro", "data-2:/var/lib/tensorhold"]

  trainer:
    image: ${TRAINER_IMAGE:-tensorhold-trainer}
    build: { context: .., dockerfile: docker/Dockerfile, target: trainer }
    command: [--metrics-listen, "0.0.0.0:9421"]
    restart: unless-stopped
    environment:
      TENSORHOLD_ADDR: &all-owners ps-0:7420,ps-1:7420,ps-2:7420
      TENSORHOLD_KEY_FILE: /keys/worker.key
    volumes: ["worker-keys:/keys:ro"]
    depends_on: *after-keys

  psctl:
    <<: *image
    profiles: [tools] # only for `docker compose run`
    entrypoint: [psctl]
    healthcheck: { disable: true }
    environment:
      TENSORHOLD_ADDR: *all-owners
      TENSORHOLD_KEY_FILE: /keys/admin.key
    working_dir: /backups
    volumes: ["admin-keys:/keys", "backups:/backups"]

  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v2.53.0}
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["../ops/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:11.6.0}
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true" # as a viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/tensorhold/dashboards/cluster.json
    volumes:
      - ../dashboards:/etc/tensorhold/dashboards:ro
      - ../dashboards/provisioning:/etc/grafana/provisioning:ro

volumes:
  admin-keys:
  owner-keys:
  worker-keys:
  etcd-keys:
  backups:
  etcd:
  data-0:
  data-1:
  data-2:
  prometheus:
