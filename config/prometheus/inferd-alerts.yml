# Alert rules for the metrics of `inferd exporter`. List this file under `rule_files` in prometheus.yml.
groups:
  - name: inferd
    rules:
      - alert: InferdExporterBlind
        expr: inferd_exporter_connected == 0 or absent(inferd_exporter_connected)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The exporter is down, or cannot reach the broker. No other inferd alert can fire.
      - alert: InferdNodeOffline
        expr: inferd_node_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} is offline."
      - alert: InferdNodeDegraded
        expr: inferd_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is degraded. `inferd status --problems` says why."
      - alert: InferdNodeSilent
        expr: inferd_metrics_age_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is online, but its metrics do not come. Check the broker's ACL."
      - alert: InferdStreamDown
        expr: inferd_stream_down == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Stream {{ $labels.stream }} of {{ $labels.node }} gets nothing from its source."
      - alert: InferdSenderStalled  # a sender is stalled only once it has missed three of its own reports
        expr: inferd_stream_stalled_senders > 0 and on (node, stream) inferd_stream_down == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} senders of stream {{ $labels.stream }} of {{ $labels.node }} have gone quiet."
      - alert: InferdReleaseFailed
        expr: inferd_release_state{state=~"refused|failed|rolled_back"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} did not take its release. `inferd fleet status --problems` says why."
      - alert: InferdRequestsFailing
        expr: >
          sum by (node, model) (rate(inferd_requests_total{status!~"ok|bad_request|too_large|unknown_.*"}[10m]))
          / sum by (node, model) (rate(inferd_requests_total[10m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Model {{ $labels.model }} of {{ $labels.node }} fails or sheds over 5% of its requests."
      - alert: InferdWorkersCrashing
        expr: increase(inferd_worker_crashes_total[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "Workers of {{ $labels.node }} keep crashing."
      - alert: InferdEventsDropped
        expr: increase(inferd_outbox_dropped_events_total[30m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has given up events."
