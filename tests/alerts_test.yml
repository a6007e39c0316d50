rule_files: [../container/alerts.yml]
evaluation_interval: 1h
tests:
  - interval: 1h
    input_series:
      - {series: 'gpu_fryer_finding{instance="a",gpu="3",code="Hang",severity="unhealthy"}', values: 1x200}
      - {series: 'gpu_fryer_finding{instance="b",code="NoDriver",severity="inconclusive"}', values: 1x200}
      - {series: 'gpu_fryer_finding{instance="c",gpu="0",code="OldErrors",severity="warning"}', values: 1x200}
      - {series: 'gpu_fryer_finding{instance="c",code="GpuGone",severity="warning"}', values: 1x200}
      - {series: 'gpu_fryer_finished_timestamp_seconds{instance="a"}', values: 0x200}
      - {series: 'gpu_fryer_finished_timestamp_seconds{instance="c"}', values: 0+3600x200}
      - {series: 'gpu_fryer_finished_timestamp_seconds{instance="busy"}', values: 0+3600x200}
      - {series: 'gpu_fryer_last_burn_timestamp_seconds{instance="busy"}', values: 0x200}
    alert_rule_test:
      - eval_time: 1h
        alertname: GpuUnhealthy
        exp_alerts:
          - exp_labels: {instance: a, gpu: "3", code: Hang, severity: critical}
            exp_annotations: {summary: "a GPU 3: Hang"}
      - eval_time: 1h
        alertname: GpuTestInconclusive
        exp_alerts:
          - exp_labels: {instance: b, code: NoDriver, severity: warning}
            exp_annotations: {summary: "b could not be tested: NoDriver"}
      - eval_time: 1h
        alertname: GpuChanged
        exp_alerts:
          - exp_labels: {instance: c, code: GpuGone, severity: warning}
            exp_annotations: {summary: "c has changed since its earlier tests: GpuGone"}
      - eval_time: 6d
        alertname: GpuTestStale
        exp_alerts: []
      - eval_time: 8d
        alertname: GpuTestStale
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a has had no GPU test for over a week"}
          - exp_labels: {instance: busy, severity: warning}
            exp_annotations: {summary: "busy has had no GPU test for over a week"}
