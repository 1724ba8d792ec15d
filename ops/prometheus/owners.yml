# The owners that prometheus.yml watches. Prometheus notices a change here by itself.
- { targets: ["ps-0:9420"], labels: { owner: ps-0 } }
- { targets: ["ps-1:9420"], labels: { owner: ps-1 } }
- { targets: ["ps-2:9420"], labels: { owner: ps-2 } }
