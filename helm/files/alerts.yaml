# docs/operations.md says what to do for each alert.
groups:
  - name: pairsift
    rules:
      # From 300 pairs on, one standard error of the estimate is under 0.05.
      - record: source:pairsift_noise:ratio5m
        expr: |
          sum by (pipeline, source) (pairsift_source_noisy_pairs{window="5m"})
            / (sum by (pipeline, source) (pairsift_source_assessed_pairs{window="5m"}) >= 300)
      - record: pipeline:pairsift_retention:ratio5m
        expr: |
          (
            sum by (pipeline) (pairsift_language_pairs{window="5m", route="accept"})
              or 0 * sum by (pipeline) (pairsift_language_pairs{window="5m"})
          ) / (sum by (pipeline) (pairsift_language_pairs{window="5m"}) >= 300)
      - record: pipeline:pairsift_lag_records:max
        expr: max by (pipeline, group) (pairsift_lag_records)

      # The second part is for a source that has no past, or has been bad for so long that its past is too.
      - alert: PairsiftNoiseJump
        expr: |
          source:pairsift_noise:ratio5m > avg_over_time(source:pairsift_noise:ratio5m[1d] offset 10m) + 0.2
            or source:pairsift_noise:ratio5m > 0.8
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "About {{ $value | humanizePercentage }} of what {{ $labels.source }} sends is noise."
      - alert: PairsiftRetentionCollapse
        expr: |
          pipeline:pairsift_retention:ratio5m < avg_over_time(pipeline:pairsift_retention:ratio5m[1d] offset 10m) / 2
            or pipeline:pairsift_retention:ratio5m < 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of new pairs are accepted."
      # A pipeline that calibrates itself mends its own drift, so this is for a policy that an operator has applied.
      - alert: PairsiftBandDrift
        expr: |
          max by (pipeline, lang) (pairsift_decoys_passing_recent)
            > 2 * max by (pipeline, lang) (pairsift_decoys_passing_target)
            > 0.02 + max by (pipeline, lang) (pairsift_decoys_passing_target)
            unless on (pipeline) max by (pipeline) (pairsift_policy_automatic) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.lang }} band now lets in {{ $value | humanizePercentage }} of mismatches, far over its target."
      # The second part is for workers that have stopped while nothing new comes.
      - alert: PairsiftLagGrowing
        expr: |
          pipeline:pairsift_lag_records:max > 10000 and deriv(pipeline:pairsift_lag_records:max[10m]) > 0
            or pipeline:pairsift_lag_records:max > 100 and changes(pipeline:pairsift_lag_records:max[5m]) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.group }} workers are {{ $value | humanize }} records behind, and not catching up."
      - alert: PairsiftDeadLetters
        expr: |
          sum by (pipeline) (rate(pairsift_pairs_total{route="dead"}[5m]))
            / sum by (pipeline) (rate(pairsift_pairs_total[5m])) > 0.05
            and sum by (pipeline) (increase(pairsift_pairs_total{route="dead"}[5m])) >= 20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of new records cannot be read."
      - alert: PairsiftPolicyDisagreement
        expr: max by (pipeline) (pairsift_policy_version) != min by (pipeline) (pairsift_policy_version)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Some router has not taken up policy version {{ $value }}."
      - alert: PairsiftStatsBehind
        expr: |
          sum by (pipeline) (rate(pairsift_pairs_total[5m])) > 0
            unless 1.25 * sum by (pipeline) (rate(pairsift_records_total{role="stats"}[5m]))
              > sum by (pipeline) (rate(pairsift_pairs_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The stats workers are absent or behind, so the alerts on noise and retention may not fire."
