# For `promtool test rules`. Each rule is held both where it has to fire and where it must not.
rule_files: [../../monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'gputop_dist_status{instance="hung",status="hung"}', values: 0 0 1x28}
      - {series: 'gputop_dist_status{instance="blind",status="unknown"}', values: 1x30}
      - {series: 'gputop_dist_status{instance="dead",status="failed"}', values: 0 0 1 stale}
      - {series: 'gputop_dist_status{instance="dead",status="healthy"}', values: 1 1 0 stale}
      - {series: 'up{instance="dead"}', values: 1 1 1 0x27}
      - {series: 'gputop_dist_status{instance="gone",status="healthy"}', values: 1 1 1 stale}
      - {series: 'up{instance="gone"}', values: 1 1 1 0x27}
      - {series: 'up{instance="no monitor"}', values: 0x30}
      - {series: 'gputop_dist_findings{instance="slow",kind="straggler"}', values: 1x30}
      - {series: 'gputop_dist_findings{instance="slow",kind="shm"}', values: 0 1 0x28}
      - {series: 'gputop_dist_fullest_host_memory_ratio{instance="full"}', values: 0.9 0.99x29}
      - {series: 'gputop_dist_sample_age_seconds{instance="stale"}', values: 0+60x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="TrainingHung",instance="hung"}', value: 1}
          - {labels: '{alertname="TrainingFailed",instance="dead"}', value: 1}
          - {labels: '{alertname="TrainingWarning",instance="slow"}', value: 1}
          - {labels: '{alertname="TrainingHostMemoryNearLimit",instance="full"}', value: 1}
          - {labels: '{alertname="TrainingCannotBeJudged",instance="blind"}', value: 1}
          - {labels: '{alertname="TrainingMonitorStale",instance="stale"}', value: 1}
          - {labels: '{alertname="TrainingMonitorGone",instance="gone"}', value: 1}
