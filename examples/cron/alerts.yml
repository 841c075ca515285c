# Prometheus alert rules for the nightly audit's metrics.
groups:
  - name: rackvet
    rules:
      - alert: RackvetNotRunning
        expr: >
          time() - rackvet_last_run_timestamp_seconds{runbook="audit"} > 26 * 3600
          or absent(rackvet_last_run_timestamp_seconds{runbook="audit"})
        for: 15m
        annotations:
          summary: The nightly audit has not reported for over a day
      - alert: RackvetCheckFails
        expr: rackvet_check_status == 3 unless rackvet_check_silenced
        annotations:
          summary: '{{ $labels.check }} fails on {{ or $labels.node "the cluster" }}'
