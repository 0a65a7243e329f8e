-- Events that could not be delivered and were set aside, whole. `outbox-relay parked` works on this table.
CREATE TABLE IF NOT EXISTS outbox_relay.parked (
    entry       bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    slot        text        NOT NULL,
    message_id  text        NOT NULL,
    reason      text        NOT NULL,
    fields      jsonb       NOT NULL,        -- each column of the row, as text or null; correct an event here
    kinds       jsonb       NOT NULL,        -- each column's kind; "bytes" and "...+hex" are spelled \x and hex digits
                                             -- "...+reference" is too large to copy, and is in the outbox row
                                             -- the member "" says which of the slot's tables the row is from
    commit_lsn  pg_lsn,                      -- null for a row from backfill
    commit_time timestamptz,
    ordinal     bigint      NOT NULL,
    from_table  boolean     NOT NULL,        -- false for a logical message
    parked_at   timestamptz NOT NULL DEFAULT now(),
    fingerprint bytea       NOT NULL UNIQUE  -- of slot, id and fields as they came, so that an event is parked only once
);

-- `parked add` asks here, and the relay removes the request when it parks the message.
CREATE TABLE IF NOT EXISTS outbox_relay.park_requests (
    slot       text        NOT NULL,
    message_id text        NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (slot, message_id)
);
