# Three owners, a load generator, Prometheus and Grafana. docs/deployment.md has the commands.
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
    TENSORHOLD_MEMBERS: ps-0=ps-0:7420,ps-1=ps-1:7420,ps-2=ps-2:7420
    TENSORHOLD_KEY_FILE: /keys/owner.key
    TENSORHOLD_AUTHORIZED_KEYS: /keys/authorized_keys
    TENSORHOLD_CHECKPOINT_EVERY: 1m
    TENSORHOLD_MAX_MEMORY: 2GiB
  depends_on: &after-keys
    keys: { condition: service_completed_successfully }

services:
  keys:
    image: ${OWNER_IMAGE:-tensorhold}
    build: { context: .., dockerfile: docker/Dockerfile }
    user: root # new volumes are root's
    entrypoint: [bash, /make-keys]
    network_mode: none
    healthcheck: { disable: true }
    volumes:
      - ./make-keys:/make-keys:ro
      - admin-keys:/keys/admin
      - owner-keys:/keys/owner
      - worker-keys:/keys/worker
      - backups:/backups

  ps-0:
    <<: *owner
    command: [--name, ps-0]
    volumes: ["owner-keys:/keys:ro", "data-0:/var/lib/tensorhold"]

  ps-1:
    <<: *owner
    command: [--name, ps-1]
    volumes: ["owner-keys:/keys:ro", "data-1:/var/lib/tensorhold"]

  ps-2:
    <<: *owner
    command: [--name, ps-2]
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
  backups:
  data-0:
  data-1:
  data-2:
  prometheus:
