# Prometheus alert rules for the metrics of scheduled runs, whatever their runbooks are called.
groups:
  - name: rackvet
    rules:
      # It expects each runbook that has a .prom file to run daily. Delete the file of one that you have retired.
      - alert: RackvetNotRunning
        expr: time() - rackvet_last_run_timestamp_seconds > 26 * 3600 or absent(rackvet_last_run_timestamp_seconds)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.runbook "rackvet" }} has not reported for over a day'
      - alert: RackvetCheckFails
        expr: rackvet_check_status == 3 unless rackvet_check_silenced
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.check }} fails on {{ or $labels.node "the cluster" }}'
      - alert: RackvetCannotTell
        expr: count by (runbook, check) (rackvet_check_status == 2 unless rackvet_check_silenced)
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.check }} has no evidence from {{ $value }} nodes'
      - alert: RackvetPartWearing
        expr: rackvet_check_status{check=~"trend[.].*"} == 1 unless rackvet_check_silenced
        labels: {severity: info}
        annotations:
          summary: 'A part of {{ $labels.node }} is getting worse; `rackvet report last:{{ $labels.runbook }}` names it'
