# Give all the replicas of one slot the same `job` label, and each slot its own.
groups:
  - name: outbox-relay
    rules:
      - alert: OutboxRelayFailed
        expr: outbox_relay_state{state="failed"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The relay publishes nothing until it is restarted. /readyz gives the cause.

      # Summed, so that a relay that goes back and forth between these states does not reset the timer.
      - alert: OutboxRelayStalled
        expr: sum without (state) (outbox_relay_state{state=~"connecting|holding|stalled"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Events cannot flow through this relay. /readyz gives the reason.

      - alert: OutboxRelayBehind
        expr: outbox_relay_oldest_unsettled_age_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The oldest undelivered event was committed more than five minutes ago.

      # Only the relay that holds the slot reports on its WAL, so the two alerts on WAL depend on this one.
      # With several slots, repeat absent() for each job.
      - alert: OutboxRelayNoneActive
        expr: sum by (job) (outbox_relay_state{state=~"streaming|holding|stalled"}) == 0 or absent(outbox_relay_state)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No relay reads the slot, which retains WAL meanwhile.

      # A healthy slot's retention rises and falls, so this compares the lowest points.
      - alert: OutboxRelayWalGrowing
        expr: >
          min by (job) (min_over_time(outbox_relay_retained_wal_bytes[15m])) > 2^30
          and min by (job) (min_over_time(outbox_relay_retained_wal_bytes[15m]))
            > min by (job) (min_over_time(outbox_relay_retained_wal_bytes[15m] offset 15m))
        labels: {severity: warning}
        annotations:
          summary: The slot retains more than 1 GiB of WAL, and rising.

      - alert: OutboxRelaySlotNearInvalidation
        expr: outbox_relay_safe_wal_bytes < (outbox_relay_safe_wal_bytes + outbox_relay_retained_wal_bytes) / 4
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Less than a quarter of max_slot_wal_keep_size is left before the slot is lost.

      - alert: OutboxRelayParkedMessages
        expr: max by (job) (outbox_relay_parked_messages) > 0
        labels: {severity: warning}
        annotations:
          summary: Events were set aside. See `outbox-relay parked list`.
