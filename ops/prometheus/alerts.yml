# docs/operations.md says what to do about each.
groups:
  - name: tensorhold
    rules:
      - alert: TensorholdOwnerDown
        expr: up{job=~"tensorhold.*", owner!=""} == 0 unless on (job) tensorhold_map_version
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.owner }} does not answer, so its part of every object is out of reach"
          runbook: docs/operations.md#tensorholdownerdown

      - alert: TensorholdOwnerMissing
        expr: max by (job) (tensorhold_members) > count by (job) (up{job=~"tensorhold.*", owner!=""})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has {{ $value }} members, and Prometheus knows of fewer"
          runbook: docs/operations.md#tensorholdownermissing

      - alert: TensorholdNoOwners
        expr: absent(up{job=~"tensorhold.*", owner!=""})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Prometheus knows of no owner
          runbook: docs/operations.md#tensorholdnoowners

      - alert: TensorholdLeakSuspectsGrowing
        expr: tensorhold_rref_leak_suspects > tensorhold_rref_leak_suspects offset 15m
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.owner }} has {{ $value }} leak suspects, and gets more"
          runbook: docs/operations.md#tensorholdleaksuspectsgrowing

      - alert: TensorholdLeasesExpiring
        expr: increase(tensorhold_leases_expired_total[15m]) > 3
        labels: { severity: warning }
        annotations:
          summary: "holders on {{ $labels.owner }} keep dying or stalling"
          runbook: docs/operations.md#tensorholdleasesexpiring

      - alert: TensorholdMemoryNearLimit
        expr: |-
          (
            sum by (job, owner) (tensorhold_memory_charged_bytes)
            - sum by (job, owner) (tensorhold_memory_bytes{kind="buffers"})
          ) / sum by (job, owner) (tensorhold_memory_limit_bytes{device="cpu"}) > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.owner }} uses {{ $value | humanizePercentage }} of its memory limit"
          runbook: docs/operations.md#tensorholdmemorynearlimit

      - alert: TensorholdJournalBehind
        expr: tensorhold_journal_failing == 1 or tensorhold_journal_lag_seconds > 30
        labels: { severity: critical }
        annotations:
          summary: "the journal of {{ $labels.owner }} refuses writes, or is not being synced"
          runbook: docs/operations.md#tensorholdjournalbehind

      - alert: TensorholdCheckpointStale
        expr: |-
          (
            time() - tensorhold_checkpoint_last_success_timestamp_seconds
            > 3 * (tensorhold_checkpoint_period_seconds + tensorhold_checkpoint_duration_seconds)
          )
          and tensorhold_checkpoint_period_seconds > 0
          and time() - tensorhold_start_timestamp_seconds > 3 * tensorhold_checkpoint_period_seconds
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.owner }} has had no checkpoint for three periods"
          runbook: docs/operations.md#tensorholdcheckpointstale

      - alert: TensorholdCheckpointFailing
        expr: tensorhold_checkpoint_failing == 1
        labels: { severity: critical }
        annotations:
          summary: "the last checkpoint of {{ $labels.owner }} failed"
          runbook: docs/operations.md#tensorholdcheckpointfailing

      - alert: TensorholdCheckpointDamaged
        expr: tensorhold_checkpoints_damaged > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.owner }} has a damaged checkpoint on its disk"
          runbook: docs/operations.md#tensorholdcheckpointdamaged

      - alert: TensorholdRolledBack
        expr: time() - (tensorhold_rollback_timestamp_seconds > 0) < 1800
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.owner }} has restarted, and lost some of what it had applied"
          runbook: docs/operations.md#tensorholdrolledback

      - alert: TensorholdWeightsOverflowed
        expr: tensorhold_objects_overflowed > 0
        labels: { severity: critical }
        annotations:
          summary: "training has made weights on {{ $labels.owner }} NaN or infinite"
          runbook: docs/operations.md#tensorholdweightsoverflowed

      - alert: TensorholdMirrorBehind
        expr: max by (job, object) (tensorhold_mirror_lag_seconds) > 300
        labels: { severity: warning }
        annotations:
          summary: "the mirror's copy of {{ $labels.object }} is over 5 minutes behind"
          runbook: docs/operations.md#tensorholdmirrorbehind

      - alert: TensorholdPushesRejected
        expr: |-
          sum by (job, reason) (rate(tensorhold_pushes_rejected_total{reason!="stale"}[5m])) > 0
          or
          sum by (job, reason) (rate(tensorhold_pushes_rejected_total{reason="stale"}[5m]))
          > on (job) group_left
          0.2 * sum by (job) (rate(tensorhold_requests_total{method=~"push|push_pull"}[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "pushes to {{ $labels.job }} keep being rejected as {{ $labels.reason }}"
          runbook: docs/operations.md#tensorholdpushesrejected

      - alert: TensorholdDeviceFailed
        expr: tensorhold_device_failed == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.owner }} has failed"
          runbook: docs/operations.md#tensorholddevicefailed

  # Every owner reports the whole cluster's partitions as it sees them, hence `max`.
  - name: tensorhold-replicas
    rules:
      - alert: TensorholdReplicatedOwnerDown
        expr: up{job=~"tensorhold.*", owner!=""} == 0 and on (job) tensorhold_map_version
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.owner }} does not answer, so the other owners have its load"
          runbook: docs/operations.md#tensorholdreplicatedownerdown

      - alert: TensorholdPartitionsDown
        expr: max by (job) (tensorhold_partitions{state="down"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "no owner serves {{ $value }} of the partitions of {{ $labels.job }}"
          runbook: docs/operations.md#tensorholdpartitionsdown

      - alert: TensorholdCopiesMissing
        expr: max by (job) (tensorhold_missing_copies) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} lacks {{ $value }} of its copies"
          runbook: docs/operations.md#tensorholdcopiesmissing

      # One lost owner counts once for each of its heads. So this does not count: it waits for longer than
      # one loss stays within the range.
      - alert: TensorholdFailoversRepeating
        expr: sum by (job) (increase(tensorhold_failovers_total[15m])) > 0
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "partitions of {{ $labels.job }} keep losing their heads"
          runbook: docs/operations.md#tensorholdfailoversrepeating

      # Catch-ups start over, or send nothing, and none finishes.
      - alert: TensorholdCatchUpStuck
        expr: |-
          (
            sum by (job) (increase(tensorhold_catch_ups_total{result="abandoned"}[10m])) > 0
            or
            sum by (job) (increase(tensorhold_catch_up_bytes_total[10m])) == 0
            and max by (job) (tensorhold_partitions{state="moving"}) > 0
          )
          unless sum by (job) (increase(tensorhold_catch_ups_total{result="done"}[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "new copies in {{ $labels.job }} do not get finished"
          runbook: docs/operations.md#tensorholdcatchupstuck

      - alert: TensorholdEtcdUnusable
        expr: count by (job) (tensorhold_map_store_up == 0)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} of the owners of {{ $labels.job }} cannot use etcd, which a failover needs"
          runbook: docs/operations.md#tensorholdetcdunusable
