# Like alerts_test.yml, for the alerts of a replicated cluster.
rule_files:
  - alerts.yml

tests:
  - name: one owner stays down, and later the other goes too
    interval: 1m
    input_series:
      - series: 'up{job="tensorhold", owner="ps-0"}'
        values: 1 1 0x13
      - series: 'up{job="tensorhold", owner="ps-1"}'
        values: 1x9 0x5
      - series: 'tensorhold_map_version{job="tensorhold", owner="ps-1"}'
        values: 7x9 stale
    alert_rule_test:
      - { alertname: TensorholdReplicatedOwnerDown, eval_time: 6m }
      - { alertname: TensorholdOwnerDown, eval_time: 8m }
      - alertname: TensorholdReplicatedOwnerDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, job: tensorhold, owner: ps-0 }
            exp_annotations:
              summary: ps-0 does not answer, so the other owners have its load
              runbook: docs/operations.md#tensorholdreplicatedownerdown
      - alertname: TensorholdOwnerDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, job: tensorhold, owner: ps-0 }
            exp_annotations:
              summary: ps-0 does not answer, so its part of every object is out of reach
              runbook: docs/operations.md#tensorholdownerdown
          - exp_labels: { severity: critical, job: tensorhold, owner: ps-1 }
            exp_annotations:
              summary: ps-1 does not answer, so its part of every object is out of reach
              runbook: docs/operations.md#tensorholdownerdown

  - name: partitions are down for a moment, and later for good, as two owners report
    interval: 1m
    input_series:
      - series: 'tensorhold_partitions{job="tensorhold", owner="ps-0", state="down"}'
        values: 0 4 0 0 2 2 2
      - series: 'tensorhold_partitions{job="tensorhold", owner="ps-1", state="down"}'
        values: 0 4 0 0 2 2 2
      - series: 'tensorhold_partitions{job="tensorhold", owner="ps-0", state="degraded"}'
        values: 8x6
    alert_rule_test:
      - { alertname: TensorholdPartitionsDown, eval_time: 1m }
      - { alertname: TensorholdPartitionsDown, eval_time: 3m }
      - alertname: TensorholdPartitionsDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: tensorhold }
            exp_annotations:
              summary: no owner serves 2 of the partitions of tensorhold
              runbook: docs/operations.md#tensorholdpartitionsdown

  - name: lost copies are made again in one cluster, and not in another
    interval: 1m
    input_series:
      - series: 'tensorhold_missing_copies{job="tensorhold-a", owner="ps-0"}'
        values: 0 8 6 4 2 0x10
      - series: 'tensorhold_missing_copies{job="tensorhold-b", owner="ps-0"}'
        values: 0 8x14
      - series: 'tensorhold_missing_copies{job="tensorhold-b", owner="ps-1"}'
        values: 0 8x14
    alert_rule_test:
      - { alertname: TensorholdCopiesMissing, eval_time: 10m }
      - alertname: TensorholdCopiesMissing
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, job: tensorhold-b }
            exp_annotations:
              summary: tensorhold-b lacks 8 of its copies
              runbook: docs/operations.md#tensorholdcopiesmissing

  - name: one cluster loses an owner with many heads once, and another one head every ten minutes
    interval: 1m
    input_series:
      - series: 'tensorhold_failovers_total{job="tensorhold-a", owner="ps-0"}'
        values: 0x4 20x25
      - series: 'tensorhold_failovers_total{job="tensorhold-b", owner="ps-0"}'
        values: 0x4 1x19 2x5
      - series: 'tensorhold_failovers_total{job="tensorhold-b", owner="ps-1"}'
        values: 0x14 1x15
    alert_rule_test:
      - { alertname: TensorholdFailoversRepeating, eval_time: 18m }
      - alertname: TensorholdFailoversRepeating
        eval_time: 26m
        exp_alerts:
          - exp_labels: { severity: warning, job: tensorhold-b }
            exp_annotations:
              summary: partitions of tensorhold-b keep losing their heads
              runbook: docs/operations.md#tensorholdfailoversrepeating

  - name: catch-ups start over, stand still, take long, and get through after setbacks
    interval: 1m
    input_series:
      - series: 'tensorhold_catch_ups_total{job="tensorhold-repeating", owner="ps-0", result="abandoned"}'
        values: 0+1x20
      - series: 'tensorhold_partitions{job="tensorhold-still", owner="ps-0", state="moving"}'
        values: 1x20
      - series: 'tensorhold_catch_up_bytes_total{job="tensorhold-still", owner="ps-0"}'
        values: 500x20
      - series: 'tensorhold_partitions{job="tensorhold-long", owner="ps-0", state="moving"}'
        values: 1x20
      - series: 'tensorhold_catch_up_bytes_total{job="tensorhold-long", owner="ps-0"}'
        values: 0+500x20
      - series: 'tensorhold_catch_ups_total{job="tensorhold-through", owner="ps-0", result="abandoned"}'
        values: 0+1x20
      - series: 'tensorhold_catch_ups_total{job="tensorhold-through", owner="ps-1", result="done"}'
        values: 0+1x20
      - series: 'tensorhold_partitions{job="tensorhold-idle", owner="ps-0", state="moving"}'
        values: 0x20
      - series: 'tensorhold_catch_up_bytes_total{job="tensorhold-idle", owner="ps-0"}'
        values: 500x20
    alert_rule_test:
      - { alertname: TensorholdCatchUpStuck, eval_time: 14m }
      - alertname: TensorholdCatchUpStuck
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, job: tensorhold-repeating }
            exp_annotations:
              summary: new copies in tensorhold-repeating do not get finished
              runbook: docs/operations.md#tensorholdcatchupstuck
          - exp_labels: { severity: warning, job: tensorhold-still }
            exp_annotations:
              summary: new copies in tensorhold-still do not get finished
              runbook: docs/operations.md#tensorholdcatchupstuck

  - name: etcd elects a leader, and later two of three owners lose it
    interval: 1m
    input_series:
      - series: 'tensorhold_map_store_up{job="tensorhold", owner="ps-0"}'
        values: 1 0 1 1 0x3
      - series: 'tensorhold_map_store_up{job="tensorhold", owner="ps-1"}'
        values: 1 0 1 1 0x3
      - series: 'tensorhold_map_store_up{job="tensorhold", owner="ps-2"}'
        values: 1 0 1x5
    alert_rule_test:
      - { alertname: TensorholdEtcdUnusable, eval_time: 1m }
      - { alertname: TensorholdEtcdUnusable, eval_time: 5m }
      - alertname: TensorholdEtcdUnusable
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: tensorhold }
            exp_annotations:
              summary: 2 of the owners of tensorhold cannot use etcd, which a failover needs
              runbook: docs/operations.md#tensorholdetcdunusable
