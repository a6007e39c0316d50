# Simulated and injected runs have drill="true". They fire these too, so route on that label.
groups:
  - name: gpu-fryer
    rules:
      - alert: GpuUnhealthy
        expr: gpu_fryer_finding{severity="unhealthy"} == 1
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }}{{ with $labels.gpu }} GPU {{ . }}{{ end }}: {{ $labels.code }}'
      - alert: GpuTestInconclusive
        expr: gpu_fryer_finding{severity="inconclusive"} == 1
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} could not be tested: {{ $labels.code }}'
      - alert: GpuChanged
        expr: gpu_fryer_finding{code=~"GpuGone|Drifted|NewErrors"} == 1
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} has changed since its earlier tests: {{ $labels.code }}'
      - alert: GpuTestStale
        # A daily burn that has been skipped, killed or not started for a week.
        expr: time() - (gpu_fryer_last_burn_timestamp_seconds or gpu_fryer_finished_timestamp_seconds) > 7 * 86400
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} has had no GPU test for over a week'
