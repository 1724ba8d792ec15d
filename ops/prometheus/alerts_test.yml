# For `promtool test rules`. A case without exp_alerts expects silence.
rule_files:
  - alerts.yml

tests:
  - name: an owner stays down, while another restarts quickly and a client ends
    interval: 1m
    input_series:
      - series: 'up{job="tensorhold", owner="ps-0"}'
        values: 1 1 0 0 0 0
      - series: 'up{job="tensorhold", owner="ps-1"}'
        values: 1 1 1 1 0 1
      - series: 'up{job="tensorhold-clients"}'
        values: 0x5
    alert_rule_test:
      - { alertname: TensorholdOwnerDown, eval_time: 2m }
      - alertname: TensorholdOwnerDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, job: tensorhold, owner: ps-0 }
            exp_annotations:
              summary: ps-0 does not answer, so its part of every object is out of reach
              runbook: docs/operations.md#tensorholdownerdown

  - name: the last pod is gone
    interval: 1m
    input_series:
      - series: 'up{job="tensorhold", owner="ps-0"}'
        values: 1 1 1 stale
    alert_rule_test:
      - { alertname: TensorholdNoOwners, eval_time: 7m }
      - alertname: TensorholdNoOwners
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Prometheus knows of no owner
              runbook: docs/operations.md#tensorholdnoowners

  - name: a pod is gone, and with it its target
    interval: 1m
    input_series:
      - series: 'tensorhold_members{job="tensorhold", owner="ps-0"}'
        values: 2x20
      - series: 'up{job="tensorhold", owner="ps-0"}'
        values: 1x20
      - series: 'up{job="tensorhold", owner="ps-1"}'
        values: 1 1 1 stale
    alert_rule_test:
      - { alertname: TensorholdOwnerMissing, eval_time: 7m }
      - alertname: TensorholdOwnerMissing
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, job: tensorhold }
            exp_annotations:
              summary: tensorhold has 2 members, and Prometheus knows of fewer
              runbook: docs/operations.md#tensorholdownermissing

  - name: suspects keep growing on one owner, and rose only once on another
    interval: 1m
    input_series:
      - series: 'tensorhold_rref_leak_suspects{job="tensorhold", owner="ps-0"}'
        values: 0+2x60
      - series: 'tensorhold_rref_leak_suspects{job="tensorhold", owner="ps-1"}'
        values: 0x20 500x40
    alert_rule_test:
      - { alertname: TensorholdLeakSuspectsGrowing, eval_time: 40m }
      - alertname: TensorholdLeakSuspectsGrowing
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: warning, job: tensorhold, owner: ps-0 }
            exp_annotations:
              summary: ps-0 has 100 leak suspects, and gets more
              runbook: docs/operations.md#tensorholdleaksuspectsgrowing

  - name: leases keep expiring on one owner, and one did on another
    interval: 1m
    input_series:
      - series: 'tensorhold_leases_expired_total{job="tensorhold", owner="ps-0"}'
        values: 0x15 1+1x10
      - series: 'tensorhold_leases_expired_total{job="tensorhold", owner="ps-1"}'
        values: 0x15 1x10
    alert_rule_test:
      - { alertname: TensorholdLeasesExpiring, eval_time: 16m }
      - alertname: TensorholdLeasesExpiring
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: warning, job: tensorhold, owner: ps-0 }
            exp_annotations:
              summary: holders on ps-0 keep dying or stalling
              runbook: docs/operations.md#tensorholdleasesexpiring

  - name: one owner is full of objects, and another of idle buffers
    interval: 1m
    input_series:
      - series: 'tensorhold_memory_charged_bytes{job="tensorhold", owner="ps-0"}'
        values: 500x4 860x15
      - series: 'tensorhold_memory_bytes{job="tensorhold", owner="ps-0", device="cpu", kind="buffers"}'
        values: 10x20
      - series: 'tensorhold_memory_limit_bytes{job="tensorhold", owner="ps-0", device="cpu"}'
        values: 1000x20
      - series: 'tensorhold_memory_charged_bytes{job="tensorhold", owner="ps-1"}'
        values: 950x20
      - series: 'tensorhold_memory_bytes{job="tensorhold", owner="ps-1", device="cpu", kind="buffers"}'
        values: 400x20
      - series: 'tensorhold_memory_limit_bytes{job="tensorhold", owner="ps-1", device="cpu"}'
        values: 1000x20
    alert_rule_test:
      - { alertname: TensorholdMemoryNearLimit, eval_time: 9m }
      - alertname: TensorholdMemoryNearLimit
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, job: tensorhold, owner: ps-0 }
            exp_annotations:
              summary: ps-0 uses 85% of its memory limit
              runbook: docs/operations.md#tensorholdmemorynearlimit

  - name: checkpoints stop on one owner; the others take them, take none by choice, or have just started
    interval: 1m
    input_series:
      - series: 'tensorhold_checkpoint_last_success_timestamp_seconds{job="tensorhold", owner="ps-0"}'
        values: 60x60
      - series: 'tensorhold_checkpoint_period_seconds{job="tensorhold", owner="ps-0"}'
        values: 300x60
      - series: 'tensorhold_checkpoint_duration_seconds{job="tensorhold", owner="ps-0"}'
        values: 10x60
      - series: 'tensorhold_start_timestamp_seconds{job="tensorhold", owner="ps-0"}'
        values: 0x60
      - series: 'tensorhold_checkpoint_last_success_timestamp_seconds{job="tensorhold", owner="ps-1"}'
        values: 0+60x60
      - series: 'tensorhold_checkpoint_period_seconds{job="tensorhold", owner="ps-1"}'
        values: 300x60
      - series: 'tensorhold_checkpoint_duration_seconds{job="tensorhold", owner="ps-1"}'
        values: 10x60
      - series: 'tensorhold_start_timestamp_seconds{job="tensorhold", owner="ps-1"}'
        values: 0x60
      - series: 'tensorhold_checkpoint_last_success_timestamp_seconds{job="tensorhold", owner="ps-2"}'
        values: 0x60
      - series: 'tensorhold_checkpoint_period_seconds{job="tensorhold", owner="ps-2"}'
        values: 0x60
      - series: 'tensorhold_checkpoint_duration_seconds{job="tensorhold", owner="ps-2"}'
        values: 10x60
      - series: 'tensorhold_start_timestamp_seconds{job="tensorhold", owner="ps-2"}'
        values: 0x60
      - series: 'tensorhold_checkpoint_last_success_timestamp_seconds{job="tensorhold", owner="ps-3"}'
        values: 60x60
      - series: 'tensorhold_checkpoint_period_seconds{job="tensorhold", owner="ps-3"}'
        values: 300x60
      - series: 'tensorhold_checkpoint_duration_seconds{job="tensorhold", owner="ps-3"}'
        values: 10x60
      - series: 'tensorhold_start_timestamp_seconds{job="tensorhold", owner="ps-3"}'
        values: 0x14 900x45
    alert_rule_test:
      - { alertname: TensorholdCheckpointStale, eval_time: 20m }
      - alertname: TensorholdCheckpointStale
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, job: tensorhold, owner: ps-0 }
            exp_annotations:
              summary: ps-0 has had no checkpoint for three periods
              runbook: docs/operations.md#tensorholdcheckpointstale

  - name: a checkpoint fails, and a later one succeeds
    interval: 1m
    input_series:
      - series: 'tensorhold_checkpoint_failing{job="tensorhold", owner="ps-0"}'
        values: 0 1 1 0
    alert_rule_test:
      - { alertname: TensorholdCheckpointFailing, eval_time: 0m }
      - { alertname: TensorholdCheckpointFailing, eval_time: 3m }
      - alertname: TensorholdCheckpointFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, job: tensorhold, owner: ps-0 }
            exp_annotations:
              summary: the last checkpoint of ps-0 failed
              runbook: docs/operations.md#tensorholdcheckpointfailing

  - name: a disk hangs, recovers, and fills
    interval: 1m
    input_series:
      - series: 'tensorhold_journal_lag_seconds{job="tensorhold", owner="ps-0"}'
        values: 1 55 1 1
      - series: 'tensorhold_journal_failing{job="tensorhold", owner="ps-0"}'
        values: 0 0 0 1
    alert_rule_test:
      - { alertname: TensorholdJournalBehind, eval_time: 0m }
      - { alertname: TensorholdJournalBehind, eval_time: 2m }
      - alertname: TensorholdJournalBehind
        eval_time: 1m
        exp_alerts: &journal_behind
          - exp_labels: { severity: critical, job: tensorhold, owner: ps-0 }
            exp_annotations:
              summary: the journal of ps-0 refuses writes, or is not being synced
              runbook: docs/operations.md#tensorholdjournalbehind
      - { alertname: TensorholdJournalBehind, eval_time: 3m, exp_alerts: *journal_behind }

  - name: a checkpoint is found to be damaged
    interval: 1m
    input_series:
      - series: 'tensorhold_checkpoints_damaged{job="tensorhold", owner="ps-0"}'
        values: 0 1
    alert_rule_test:
      - { alertname: TensorholdCheckpointDamaged, eval_time: 0m }
      - alertname: TensorholdCheckpointDamaged
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, job: tensorhold, owner: ps-0 }
            exp_annotations:
              summary: ps-0 has a damaged checkpoint on its disk
              runbook: docs/operations.md#tensorholdcheckpointdamaged

  - name: one owner crashes, and another never has
    interval: 1m
    input_series:
      - series: 'tensorhold_rollback_timestamp_seconds{job="tensorhold", owner="ps-0"}'
        values: 0x4 290x40
      - series: 'tensorhold_rollback_timestamp_seconds{job="tensorhold", owner="ps-1"}'
        values: 0x45
    alert_rule_test:
      - { alertname: TensorholdRolledBack, eval_time: 4m }
      - { alertname: TensorholdRolledBack, eval_time: 36m }
      - alertname: TensorholdRolledBack
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: tensorhold, owner: ps-0 }
            exp_annotations:
              summary: ps-0 has restarted, and lost some of what it had applied
              runbook: docs/operations.md#tensorholdrolledback

  - name: weights overflow, and are restored
    interval: 1m
    input_series:
      - series: 'tensorhold_objects_overflowed{job="tensorhold", owner="ps-0"}'
        values: 0x4 1x4 0x4
    alert_rule_test:
      - { alertname: TensorholdWeightsOverflowed, eval_time: 4m }
      - { alertname: TensorholdWeightsOverflowed, eval_time: 11m }
      - alertname: TensorholdWeightsOverflowed
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, job: tensorhold, owner: ps-0 }
            exp_annotations:
              summary: training has made weights on ps-0 NaN or infinite
              runbook: docs/operations.md#tensorholdweightsoverflowed

  - name: a mirror dies, and is started again
    interval: 1m
    input_series:
      - series: 'tensorhold_mirror_lag_seconds{job="tensorhold", owner="ps-0", object="users"}'
        values: 1+60x8 1x4
    alert_rule_test:
      - { alertname: TensorholdMirrorBehind, eval_time: 4m }
      - { alertname: TensorholdMirrorBehind, eval_time: 11m }
      - alertname: TensorholdMirrorBehind
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, job: tensorhold, object: users }
            exp_annotations:
              summary: the mirror's copy of users is over 5 minutes behind
              runbook: docs/operations.md#tensorholdmirrorbehind

  - name: a few pushes are not finite, and a few are stale
    interval: 1m
    input_series:
      - series: 'tensorhold_requests_total{job="tensorhold", owner="ps-0", method="push", code="OK"}'
        values: 0+800x20
      - series: 'tensorhold_pushes_rejected_total{job="tensorhold", owner="ps-0", reason="not_finite"}'
        values: 0+10x20
      - series: 'tensorhold_pushes_rejected_total{job="tensorhold", owner="ps-0", reason="stale"}'
        values: 0+10x20
    alert_rule_test:
      - { alertname: TensorholdPushesRejected, eval_time: 9m }
      - alertname: TensorholdPushesRejected
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: warning, job: tensorhold, reason: not_finite }
            exp_annotations:
              summary: pushes to tensorhold keep being rejected as not_finite
              runbook: docs/operations.md#tensorholdpushesrejected

  - name: half of the pushes are stale, and one was malformed
    interval: 1m
    input_series:
      - series: 'tensorhold_requests_total{job="tensorhold", owner="ps-0", method="push", code="OK"}'
        values: 0+100x20
      - series: 'tensorhold_requests_total{job="tensorhold", owner="ps-0", method="push", code="Stale"}'
        values: 0+100x20
      - series: 'tensorhold_pushes_rejected_total{job="tensorhold", owner="ps-0", reason="stale"}'
        values: 0+100x20
      - series: 'tensorhold_pushes_rejected_total{job="tensorhold", owner="ps-0", reason="malformed"}'
        values: 0 1x19
    alert_rule_test:
      - alertname: TensorholdPushesRejected
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: warning, job: tensorhold, reason: stale }
            exp_annotations:
              summary: pushes to tensorhold keep being rejected as stale
              runbook: docs/operations.md#tensorholdpushesrejected

  - name: a GPU fails
    interval: 1m
    input_series:
      - series: 'tensorhold_device_failed{job="tensorhold", owner="ps-0", device="cuda:0"}'
        values: 0 1
    alert_rule_test:
      - { alertname: TensorholdDeviceFailed, eval_time: 0m }
      - alertname: TensorholdDeviceFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, job: tensorhold, owner: ps-0, device: "cuda:0" }
            exp_annotations:
              summary: cuda:0 of ps-0 has failed
              runbook: docs/operations.md#tensorholddevicefailed
