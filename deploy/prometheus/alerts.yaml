# Prometheus rules for Caulk. docs/metrics.md says what each metric means.
groups:
  - name: caulk
    rules:
      - alert: CaulkServiceDown
        expr: caulk_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.service }} on {{ $labels.instance }} does not answer. Run `caulk status` there.'

      # A dead agent reports nothing, not even caulk_up, so its target is known by what it once served.
      - alert: CaulkUnreachable
        expr: up == 0 and on (job, instance) count_over_time(caulk_stuck_scopes[1d])
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'Caulk on {{ $labels.instance }} cannot be scraped. Run `caulk status` there.'

      - alert: CaulkScopeStuck
        expr: caulk_stuck_scopes > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.service }} on {{ $labels.instance }} has a clean-up that does not end. `caulk leaks` names it.'

      - alert: CaulkUnownedSockets
        expr: caulk_unowned_sockets > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.service }} on {{ $labels.instance }} has sockets that no scope owns. `caulk leaks` names them.'

      # Compares lows, which a busy hour does not raise. Two rises in a row rule out one new workload.
      - alert: CaulkCensusGrowing
        expr: >-
          min_over_time(caulk_held[2h]) > min_over_time(caulk_held[2h] offset 2h) + 20
          and min_over_time(caulk_held[2h] offset 2h) > min_over_time(caulk_held[2h] offset 4h) + 20
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.service }} on {{ $labels.instance }} holds ever more of the kind {{ $labels.kind }}. See `caulk inspect`.'

      - alert: CaulkMemoryGrowing
        expr: >-
          min_over_time(caulk_resident_memory_bytes[6h])
          > 1.1 * min_over_time(caulk_resident_memory_bytes[6h] offset 6h)
          and min_over_time(caulk_resident_memory_bytes[6h] offset 6h)
          > 1.1 * min_over_time(caulk_resident_memory_bytes[6h] offset 12h)
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: 'The memory of {{ $labels.service }} on {{ $labels.instance }} keeps climbing. Run `caulk leaks` there.'

      - alert: CaulkFaults
        expr: increase(caulk_faults_total{kind!="bus-disconnected"}[15m]) > 5
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.service }} on {{ $labels.instance }} has faults of the kind {{ $labels.kind }}. Its log has the cause.'
