-- Events that the broker refused for now. The active relay sends them again by itself, and removes each after its
-- confirm. `outbox-relay parked ... --deferred` works on this table.
CREATE TABLE IF NOT EXISTS outbox_relay.deferred (
    entry        bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    slot         text        COLLATE "C" NOT NULL,
    message_id   text        NOT NULL,
    reason       text        NOT NULL,
    fields       text        NOT NULL, -- these two are JSON, as in outbox_relay.parked
    kinds        text        NOT NULL,
    commit_lsn   pg_lsn      NOT NULL,
    commit_time  timestamptz NOT NULL,
    ordinal      bigint      NOT NULL,
    from_table   boolean     NOT NULL,
    deferred_at  timestamptz NOT NULL DEFAULT now(),
    route        bigint      NOT NULL, -- a hash of the exchange and the routing key
    ordering_key bigint      NOT NULL, -- a hash of the aggregate's type and id
    waits        boolean     NOT NULL, -- for an earlier entry with that key, under --strict-order
    bytes        bigint      NOT NULL,
    fingerprint  bigint      NOT NULL, -- of slot, commit time and fields, so that an event is deferred only once
    UNIQUE (commit_lsn, ordinal, fingerprint)
);

-- The table swings between empty and large, so its statistics mislead. Each query can use only one of these.
CREATE INDEX IF NOT EXISTS deferred_by_route ON outbox_relay.deferred (slot, route, entry) WHERE NOT waits;
CREATE INDEX IF NOT EXISTS deferred_by_key ON outbox_relay.deferred (ordering_key, entry);
