# For servers that are scraped as the job "unladen-disk".
groups:
  - name: unladen-disk
    rules:
      - alert: UnladenDiskDown
        expr: up{job="unladen-disk"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is down, and the builds on it have lost their scratch"
      - alert: UnladenDiskNearlyFull
        expr: unladen_disk_stored_bytes / unladen_disk_quota_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} stores over 90% of its quota; add a server or raise --quota"
      - alert: UnladenDiskOutOfSpace
        expr: increase(unladen_disk_errors_total{error="ENOSPC"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes, since a quota or its filesystem is full"
      - alert: UnladenDiskErrors
        expr: increase(unladen_disk_errors_total{error="other"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} fails requests; see its log"
      - alert: UnladenDiskRefusesClients
        expr: increase(unladen_disk_refusals_total[10m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns clients away, for --allow, TLS, a limit or a failed mkfs"
