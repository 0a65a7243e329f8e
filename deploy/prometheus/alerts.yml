# The relays label each metric with their slot, so one copy of these rules serves a whole fleet.
groups:
  - name: outbox-relay
    rules:
      - alert: OutboxRelayFailed
        expr: outbox_relay_state{state="failed"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The relay publishes nothing until the cause is mended. /readyz gives that.

      # This includes a standby that could not take over, because it cannot reach the destination.
      - alert: OutboxRelayStalled
        expr: outbox_relay_ready == 0 unless ignoring (state) outbox_relay_state{state="failed"} == 1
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

      # Delivery goes on meanwhile, so the relay stays ready.
      - alert: OutboxRelayPositionUnrecorded
        expr: outbox_relay_position_record_wait_seconds > 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The position cannot be recorded, so the slot waits and WAL grows. The relay's log gives the cause.

      # Only the relay that holds the slot reports on its WAL, so the two alerts on WAL depend on this one.
      # A slot whose relays have all vanished is remembered for a day.
      - alert: OutboxRelayNoneActive
        expr: >
          group by (database_host, database, slot) (last_over_time(outbox_relay_state[1d]))
            unless max by (database_host, database, slot) (outbox_relay_state{state=~"streaming|holding|stalled"}) == 1
          or absent_over_time(outbox_relay_state[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No relay reads the slot, which retains WAL meanwhile.

      # A healthy slot's retention rises and falls, so this compares the lowest points.
      - alert: OutboxRelayWalGrowing
        expr: >
          min by (database_host, database, slot) (min_over_time(outbox_relay_retained_wal_bytes[15m])) > 2^30
          and min by (database_host, database, slot) (min_over_time(outbox_relay_retained_wal_bytes[15m]))
            > min by (database_host, database, slot) (min_over_time(outbox_relay_retained_wal_bytes[15m] offset 15m))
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
        expr: max by (database_host, database, slot) (outbox_relay_parked_messages) > 0
        labels: {severity: warning}
        annotations:
          summary: Events were set aside. See `outbox-relay parked list`.

      # Not increase(): a relay that starts on a restored database has counted it before its first scrape.
      - alert: OutboxRelayDatabaseRestored
        expr: max by (database_host, database, slot) (outbox_relay_restores_total > 0 unless outbox_relay_restores_total == outbox_relay_restores_total offset 1h)
        labels: {severity: warning}
        annotations:
          summary: The stream has events that the database has lost. Reconcile its consumers.

      # A short spell is what deferring is for.
      - alert: OutboxRelayDeferredMessages
        expr: max by (database_host, database, slot) (outbox_relay_oldest_deferred_age_seconds) > 600
        labels: {severity: warning}
        annotations:
          summary: An event has been deferred for ten minutes. See `outbox-relay parked list --deferred`.

      - alert: OutboxRelayKeysWaiting
        expr: >-
          max by (database_host, database, slot) (outbox_relay_waiting_messages) and max by (database_host, database, slot) (outbox_relay_oldest_waiting_age_seconds) > 600
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ define "of_slot" }}{{ printf "max(%s{database_host=%q, database=%q, slot=%q})" .arg0 .arg1.database_host
            .arg1.database .arg1.slot | query | first | value | printf "%.0f" }}{{ end -}}
            {{ $value }} events of {{ template "of_slot" (args "outbox_relay_waiting_keys" $labels) }} keys wait, the
            longest for {{ template "of_slot" (args "outbox_relay_oldest_waiting_age_seconds" $labels) }} s behind entry
            {{ template "of_slot" (args "outbox_relay_blocking_entry" $labels) }}. `outbox-relay status` names that event.

      - alert: OutboxRelayLimitedByKeys
        expr: max by (database_host, database, slot) (outbox_relay_limited_by_keys) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Waiting for keys makes the relay fall behind. Set --strict-order=false, or a finer --ordering-key.

      # Provisioning has this long between creating a tenant's table and running init.
      - alert: OutboxRelayTableNotRelayed
        expr: max by (database_host, database, slot) (outbox_relay_unrelayed_tables) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A table matches --table, but its events are not sent. Run `outbox-relay init`.
