# Prometheus rules for `gputop-dist --metrics`. docs/alerts.md lists the metrics.
groups:
  - name: gputop-dist
    rules:
      # The monitor has waited out its own threshold already.
      - alert: TrainingHung
        expr: gputop_dist_status{status="hung"} == 1
        labels: {severity: critical}
        annotations:
          summary: The job at {{ $labels.instance }} is hung.
          description: gputop_dist_rank_suspect names the ranks, and `gputop-dist dump` gives their stacks.

      # The monitor exits with its job, so this looks back.
      - alert: TrainingFailed
        expr: last_over_time(gputop_dist_status{status="failed"}[15m]) == 1
        labels: {severity: critical}
        annotations:
          summary: The job at {{ $labels.instance }} has failed.

      - alert: TrainingWarning
        expr: gputop_dist_findings > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The job at {{ $labels.instance }} has the warning {{ $labels.kind }}.

      - alert: TrainingHostMemoryNearLimit
        expr: gputop_dist_fullest_host_memory_ratio > 0.95
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A host of the job at {{ $labels.instance }} is at {{ $value | humanizePercentage }} of its memory.

      # In the next three a hang would go unseen.
      - alert: TrainingCannotBeJudged
        expr: gputop_dist_status{status="unknown"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Too little can be read of the job at {{ $labels.instance }}.

      - alert: TrainingMonitorStale
        expr: gputop_dist_sample_age_seconds > 120
        labels: {severity: warning}
        annotations:
          summary: The monitor at {{ $labels.instance }} has taken no sample for {{ $value | humanizeDuration }}.

      - alert: TrainingMonitorGone
        expr: >
          up == 0 and on (job, instance)
          last_over_time(gputop_dist_status{status!~"finished|failed"}[1h]) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The monitor at {{ $labels.instance }} has gone, and its job had not ended.
