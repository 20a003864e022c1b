rule_files: [../../helm/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a source turns bad at 30m, beside a steady noisy one and one too small to tell
    interval: 1m
    input_series:
      - {series: 'pairsift_source_assessed_pairs{pipeline="p",window="5m",source="turns",instance="a"}', values: 200x60}
      - {series: 'pairsift_source_assessed_pairs{pipeline="p",window="5m",source="turns",instance="b"}', values: 200x60}
      - {series: 'pairsift_source_noisy_pairs{pipeline="p",window="5m",source="turns",instance="a"}', values: 60x29 140x30}
      - {series: 'pairsift_source_noisy_pairs{pipeline="p",window="5m",source="turns",instance="b"}', values: 60x29 140x30}
      - {series: 'pairsift_source_assessed_pairs{pipeline="p",window="5m",source="steady"}', values: 1000x60}
      - {series: 'pairsift_source_noisy_pairs{pipeline="p",window="5m",source="steady"}', values: 500x60}
      - {series: 'pairsift_source_assessed_pairs{pipeline="p",window="5m",source="small"}', values: 20x60}
      - {series: 'pairsift_source_noisy_pairs{pipeline="p",window="5m",source="small"}', values: 20x60}
      - {series: 'pairsift_source_assessed_pairs{pipeline="p",window="5m",source="new"}', values: _x40 500x20}
      - {series: 'pairsift_source_noisy_pairs{pipeline="p",window="5m",source="new"}', values: _x40 450x20}
    alert_rule_test:
      - {alertname: PairsiftNoiseJump, eval_time: 29m}
      - alertname: PairsiftNoiseJump
        eval_time: 33m
        exp_alerts:
          - &turns
            exp_labels: {pipeline: p, source: turns, severity: warning}
            exp_annotations: {summary: About 70% of what turns sends is noise.}
      - alertname: PairsiftNoiseJump
        eval_time: 43m
        exp_alerts:
          - *turns
          - exp_labels: {pipeline: p, source: new, severity: warning}
            exp_annotations: {summary: About 90% of what new sends is noise.}

  - name: retention halves at 30m, and from 45m nothing at all is accepted
    interval: 1m
    input_series:
      - {series: 'pairsift_language_pairs{pipeline="p",window="5m",route="accept"}', values: 600x29 200x14 stale}
      - {series: 'pairsift_language_pairs{pipeline="p",window="5m",route="drop"}', values: 400x29 800x30}
    alert_rule_test:
      - {alertname: PairsiftRetentionCollapse, eval_time: 29m}
      - alertname: PairsiftRetentionCollapse
        eval_time: 36m
        exp_alerts:
          - exp_labels: {pipeline: p, severity: critical}
            exp_annotations: {summary: Only 20% of new pairs are accepted.}
      - alertname: PairsiftRetentionCollapse
        eval_time: 55m
        exp_alerts:
          - exp_labels: {pipeline: p, severity: critical}
            exp_annotations: {summary: Only 0% of new pairs are accepted.}

  - name: one lag grows, one is stuck, one shrinks, and one pipeline has no stats worker
    interval: 1m
    input_series:
      - {series: 'pairsift_lag_records{pipeline="p",group="score"}', values: 0+2000x30}
      - {series: 'pairsift_lag_records{pipeline="p",group="route"}', values: 90000-1000x30}
      - {series: 'pairsift_lag_records{pipeline="q",group="route"}', values: 500x30}
      - {series: 'pairsift_records_total{pipeline="p",role="stats"}', values: 0+600x30}
      - {series: 'pairsift_pairs_total{pipeline="p"}', values: 0+600x30}
      - {series: 'pairsift_pairs_total{pipeline="q"}', values: 0+600x30}
    alert_rule_test:
      - {alertname: PairsiftLagGrowing, eval_time: 9m}
      - alertname: PairsiftLagGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {pipeline: p, group: score, severity: warning}
            exp_annotations: {summary: "The score workers are 40k records behind, and not catching up."}
          - exp_labels: {pipeline: q, group: route, severity: warning}
            exp_annotations: {summary: "The route workers are 500 records behind, and not catching up."}
      - alertname: PairsiftStatsBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {pipeline: q, severity: warning}
            exp_annotations: {summary: "The stats workers are absent or behind, so the alerts on noise and retention may not fire."}

  - name: dead letters rise from 1% at 20m, and of two changes of policy one router misses the second
    interval: 1m
    input_series:
      - {series: 'pairsift_pairs_total{pipeline="p",route="accept"}', values: 0+900x40}
      - {series: 'pairsift_pairs_total{pipeline="p",route="dead"}', values: 0+10x20 300+100x19}
      - {series: 'pairsift_policy_version{pipeline="p",instance="a"}', values: 1x9 2x19 3x10}
      - {series: 'pairsift_policy_version{pipeline="p",instance="b"}', values: 1x10 2x29}
    alert_rule_test:
      - {alertname: PairsiftDeadLetters, eval_time: 20m}
      - alertname: PairsiftDeadLetters
        eval_time: 35m
        exp_alerts:
          - exp_labels: {pipeline: p, severity: warning}
            exp_annotations: {summary: 10% of new records cannot be read.}
      - {alertname: PairsiftPolicyDisagreement, eval_time: 10m}
      - alertname: PairsiftPolicyDisagreement
        eval_time: 35m
        exp_alerts:
          - exp_labels: {pipeline: p, severity: critical}
            exp_annotations: {summary: Some router has not taken up policy version 3.}

  - name: a band drifts at 10m under an operator's policy, beside a steady band and a pipeline that calibrates itself
    interval: 1m
    input_series:
      - {series: 'pairsift_decoys_passing_recent{pipeline="p",lang="zh"}', values: 0.02x9 0.2x30}
      - {series: 'pairsift_decoys_passing_target{pipeline="p",lang="zh"}', values: 0.02x40}
      - {series: 'pairsift_decoys_passing_recent{pipeline="p",lang="en"}', values: 0.025x40}
      - {series: 'pairsift_decoys_passing_target{pipeline="p",lang="en"}', values: 0.01x40}
      - {series: 'pairsift_policy_automatic{pipeline="p",role="route"}', values: 0x40}
      - {series: 'pairsift_decoys_passing_recent{pipeline="q",lang="zh"}', values: 0.02x9 0.2x30}
      - {series: 'pairsift_decoys_passing_target{pipeline="q",lang="zh"}', values: 0.02x40}
      - {series: 'pairsift_policy_automatic{pipeline="q",role="route"}', values: 1x40}
    alert_rule_test:
      - {alertname: PairsiftBandDrift, eval_time: 20m}
      - alertname: PairsiftBandDrift
        eval_time: 30m
        exp_alerts:
          - exp_labels: {pipeline: p, lang: zh, severity: warning}
            exp_annotations: {summary: "The zh band now lets in 20% of mismatches, far over its target."}
