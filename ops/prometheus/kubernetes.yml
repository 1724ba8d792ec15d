# The same for ops/kubernetes, from a Prometheus inside the cluster that may list and watch pods.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: tensorhold
    kubernetes_sd_configs:
      - role: pod
        namespaces: { names: [tensorhold] }
        selectors:
          - { role: pod, label: app.kubernetes.io/component=owner }
    relabel_configs:
      - { source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep }
      - { source_labels: [__meta_kubernetes_pod_name], target_label: owner }
      - { source_labels: [__meta_kubernetes_pod_name], target_label: instance } # lasts when the address changes
