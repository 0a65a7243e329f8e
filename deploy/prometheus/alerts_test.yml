# promtool test rules alerts_test.yml. Each case lists every alert that fires.
rule_files: [alerts.yml]
tests:
  - name: a healthy pair is quiet, with a brief outage, rising and falling WAL, and no cap on it
    interval: 1m
    input_series:
      - {series: 'outbox_relay_state{slot="shop",instance="a",state="streaming"}', values: 1x30 0x3 1x30}
      - {series: 'outbox_relay_state{slot="shop",instance="a",state="stalled"}', values: 0x30 1x3 0x30}
      - {series: 'outbox_relay_state{slot="shop",instance="a",state="failed"}', values: 0x60}
      - {series: 'outbox_relay_state{slot="shop",job="other",instance="b",state="standby"}', values: 1x60}
      - {series: 'outbox_relay_ready{slot="shop",instance="a"}', values: 1x30 0x3 1x30}
      - {series: 'outbox_relay_oldest_unsettled_age_seconds{slot="shop"}', values: 0x30 60+60x3 0x30}
      - {series: 'outbox_relay_retained_wal_bytes{slot="shop"}', values: 0+2e8x11 1e6+2e8x11 2e6+2e8x11 0x24}
      - {series: 'outbox_relay_safe_wal_bytes{slot="shop"}', values: Inf}
      - {series: 'outbox_relay_parked_messages{slot="shop"}', values: 0x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}
      - {expr: 'ALERTS{alertname="OutboxRelaySlotNearInvalidation"}', eval_time: 1m, exp_samples: []}

  - name: a stall is one alert although its state changes
    interval: 1m
    input_series:
      - {series: 'outbox_relay_state{slot="shop",state="stalled"}', values: 1 0 1 0 1 0 1}
      - {series: 'outbox_relay_state{slot="shop",state="holding"}', values: 0 1 0 1 0 1 0}
      - {series: 'outbox_relay_state{slot="shop",state="failed"}', values: 0x6}
      - &unready {series: 'outbox_relay_ready{slot="shop"}', values: 0x10}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [&stalled {labels: '{alertname="OutboxRelayStalled"}', value: 1}]

  - name: the position cannot be recorded
    interval: 1m
    input_series:
      - {series: 'outbox_relay_state{slot="shop",state="streaming"}', values: 1x10}
      - {series: 'outbox_relay_position_record_wait_seconds{slot="shop"}', values: 0.01 0+60x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="OutboxRelayPositionUnrecorded"}', value: 1}]}

  - name: a standby cannot reach the broker
    interval: 1m
    input_series:
      - &streaming {series: 'outbox_relay_state{slot="shop",state="streaming"}', values: 1x90}
      - {series: 'outbox_relay_state{slot="shop",instance="b",state="standby"}', values: 1x10}
      - {series: 'outbox_relay_ready{slot="shop",instance="b"}', values: 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: [*stalled]}

  - name: a failed relay alerts soon, and later leaves the slot unread
    interval: 1m
    input_series:
      - {series: 'outbox_relay_state{slot="shop",state="failed"}', values: 1x10}
      - {series: 'outbox_relay_state{slot="shop",state="streaming"}', values: 0x10}
      - *unready
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: [&failed {labels: '{alertname="OutboxRelayFailed"}', value: 1}]}
      - expr: *firing
        eval_time: 6m
        exp_samples: [*failed, &none_active {labels: '{alertname="OutboxRelayNoneActive"}', value: 1}]

  - name: no relay is scraped
    interval: 1m
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: [*none_active]}

  - name: the relays of one slot vanish, while its namesake's on another server go on
    interval: 1m
    input_series:
      - *streaming
      - {series: 'outbox_relay_state{slot="shop",database_host="db2",state="streaming"}', values: 1x5 stale}
    alert_rule_test:
      - {eval_time: 5m, alertname: OutboxRelayNoneActive, exp_alerts: []}
      - eval_time: 12m
        alertname: OutboxRelayNoneActive
        exp_alerts:
          - exp_labels: {slot: shop, database_host: db2, severity: critical}
            exp_annotations: {summary: "No relay reads the slot, which retains WAL meanwhile."}

  - name: a streaming relay falls behind
    interval: 1m
    input_series:
      - *streaming
      - {series: 'outbox_relay_oldest_unsettled_age_seconds{slot="shop"}', values: 0+50x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 13m, exp_samples: [{labels: '{alertname="OutboxRelayBehind"}', value: 1}]}

  - name: WAL alerts while it is large and growing
    interval: 1m
    input_series:
      - *streaming
      - {series: 'outbox_relay_retained_wal_bytes{slot="shop"}', values: 0+1e8x40 4e9-1e7x50}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="OutboxRelayWalGrowing"}', value: 1}]}
      - {expr: *firing, eval_time: 80m, exp_samples: []}

  - name: the slot uses up its cap
    interval: 1m
    input_series:
      - *streaming
      - {series: 'outbox_relay_retained_wal_bytes{slot="shop"}', values: 0+1e8x10}
      - {series: 'outbox_relay_safe_wal_bytes{slot="shop"}', values: 1e9-1e8x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 8m, exp_samples: []}
      - expr: *firing
        eval_time: 9m
        exp_samples: [{labels: '{alertname="OutboxRelaySlotNearInvalidation"}', value: 1}]

  - name: parked messages alert until they are dealt with
    interval: 1m
    input_series:
      - *streaming
      - {series: 'outbox_relay_parked_messages{slot="shop"}', values: 0 2x30 0x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="OutboxRelayParkedMessages"}', value: 1}]}
      - {expr: *firing, eval_time: 33m, exp_samples: []}

  - name: a restore alerts for an hour, also if it was counted before the first scrape
    interval: 1m
    input_series:
      - *streaming
      - {series: 'outbox_relay_restores_total{slot="shop"}', values: 1x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="OutboxRelayDatabaseRestored"}', value: 1}]}
      - {expr: 'ALERTS{alertname="OutboxRelayDatabaseRestored"}', eval_time: 65m, exp_samples: []}

  - name: deferred messages alert only when one has waited long
    interval: 1m
    input_series:
      - *streaming
      - {series: 'outbox_relay_oldest_deferred_age_seconds{slot="shop"}', values: 0+60x15 0x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 12m, exp_samples: [{labels: '{alertname="OutboxRelayDeferredMessages"}', value: 1}]}
      - {expr: *firing, eval_time: 18m, exp_samples: []}

  - name: keys alert once they have waited long, and scheduled events never
    interval: 1m
    input_series:
      - *streaming
      - {series: 'outbox_relay_scheduled_messages{slot="shop"}', values: 9x20}
      - {series: 'outbox_relay_waiting_messages{slot="shop"}', values: 3x15 0x5}
      - {series: 'outbox_relay_waiting_keys{slot="shop"}', values: 2x15 0x5}
      - {series: 'outbox_relay_blocking_entry{slot="shop"}', values: 7x15 0x5}
      - {series: 'outbox_relay_oldest_waiting_age_seconds{slot="shop"}', values: 0+60x15 0x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 12m, exp_samples: [{labels: '{alertname="OutboxRelayKeysWaiting"}', value: 1}]}
      - {expr: *firing, eval_time: 18m, exp_samples: []}
    alert_rule_test:
      - alertname: OutboxRelayKeysWaiting
        eval_time: 12m
        exp_alerts:
          - exp_labels: {slot: shop, severity: warning}
            exp_annotations:
              summary: 3 events of 2 keys wait, the longest for 720 s behind entry 7. `outbox-relay status` names that event.

  - name: a burst that waits for its keys alerts only if it lasts
    interval: 1m
    input_series:
      - *streaming
      - {series: 'outbox_relay_limited_by_keys{slot="shop"}', values: 1x2 0 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="OutboxRelayLimitedByKeys"}', value: 1}]}

  - name: a matching table alerts until init adds it
    interval: 1m
    input_series:
      - *streaming
      - {series: 'outbox_relay_unrelayed_tables{slot="shop"}', values: 0 1x10 0x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="OutboxRelayTableNotRelayed"}', value: 1}]}
      - {expr: *firing, eval_time: 14m, exp_samples: []}
