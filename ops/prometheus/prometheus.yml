# For the three owners of docker/compose.yaml. Put your own addresses in their place.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # One job for each cluster. The alerts want its name to start with "tensorhold", and both they and the
  # dashboards want each target to have the label `owner`, so that one that is down has a name too.
  - job_name: tensorhold
    static_configs:
      - { targets: ["ps-0:9420"], labels: { owner: ps-0 } }
      - { targets: ["ps-1:9420"], labels: { owner: ps-1 } }
      - { targets: ["ps-2:9420"], labels: { owner: ps-2 } }

  # Programs that call client.serve_metrics(). They may come and go, and have no `owner`.
  - job_name: tensorhold-clients
    static_configs:
      - targets: ["trainer:9421"]
