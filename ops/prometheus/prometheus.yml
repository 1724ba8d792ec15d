# For docker/compose.yaml. Put your own addresses in owners.yml, and below.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # One job for each cluster. The alerts want its name to start with "tensorhold", and both they and the
  # dashboards want each target to have the label `owner`, so that one that is down has a name too.
  - job_name: tensorhold
    file_sd_configs:
      - { files: [owners.yml], refresh_interval: 30s }

  # Programs that call client.serve_metrics(). They may come and go, and have no `owner`.
  - job_name: tensorhold-clients
    static_configs:
      - targets: ["trainer:9421"]
