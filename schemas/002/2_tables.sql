-- The tables of the schema outbox_relay. LSNs are text and OIDs are bigint, because tools that read a whole database's
-- schema fail at types that they do not know.

-- One row for each version that has been applied.
CREATE TABLE IF NOT EXISTS outbox_relay.schema_version (version integer PRIMARY KEY);

-- The record of a slot is its row here, its position and its roster. By it, a lost slot is told from a first start.
CREATE TABLE IF NOT EXISTS outbox_relay.slots (
    slot                text        PRIMARY KEY,
    publication         text        NOT NULL,               -- empty with wal2json
    message_prefix      text        NOT NULL,               -- a relay without it would pass over the logical messages
    names_tables        boolean     NOT NULL,               -- set for good once --table can select more than one
    complete_from       text        NOT NULL DEFAULT '0/0', -- the slot and its history may lack events before this LSN
    noticed_break       text        NOT NULL DEFAULT '',    -- a gap; it stays, even once mended, until init --accept-gap
    rows_before_upgrade bigint,                             -- set from prepare-upgrade until init
    recorded_at         timestamptz NOT NULL DEFAULT now()
);

-- How far the relay of each slot has got. PostgreSQL saves a slot lazily and anyone can move it, so the relay records
-- its position here first.
CREATE TABLE IF NOT EXISTS outbox_relay.positions (
    slot            text        PRIMARY KEY REFERENCES outbox_relay.slots ON DELETE CASCADE,
    settled_lsn     text        NOT NULL,               -- all that commits before it is settled
    commit_lsn      text,                               -- the transaction of the last settled event,
    commit_time     timestamptz,
    settled_events  bigint      NOT NULL DEFAULT 0,     -- how many of its events are settled,
    counted_with    text        NOT NULL DEFAULT '',    -- and with which message prefix they were counted
    catalog_version text        NOT NULL DEFAULT '',    -- the last that is known to have hidden no row
    needs_resend    boolean     NOT NULL DEFAULT false, -- what a failover undoes after this record cannot be excused
    origin          text        NOT NULL,               -- the cluster and database that wrote the row,
    timeline        bigint      NOT NULL,               -- on which timeline,
    written_by      text        NOT NULL,               -- and in which transaction; a copy of the row has another xmin
    recorded_at     timestamptz NOT NULL DEFAULT now()
);

-- The tables of each slot. A table's rows are events if their transaction commits between joined_lsn and left_lsn, so
-- every reader of the slot or of its history finds the same events. A row stays when its table leaves: history and
-- parked events refer to it, and an id prefix must never pass to another table.
CREATE TABLE IF NOT EXISTS outbox_relay.roster (
    slot            text    NOT NULL REFERENCES outbox_relay.slots ON DELETE CASCADE,
    number          integer NOT NULL,              -- 0 for a table that joined as the only one, and has no id prefix
    table_oid       bigint  NOT NULL,
    table_name      text    NOT NULL,              -- with its schema, quoted
    former_names    jsonb   NOT NULL DEFAULT '[]', -- each a "name" and the LSN "until" which wal2json uses it
    matched_by      text    NOT NULL,              -- the value of --table
    may_be_dropped  boolean NOT NULL,              -- only a wildcard matches it
    id_prefix       text    NOT NULL,
    has_uuids       boolean NOT NULL,              -- ids from its column do without the prefix
    joined_lsn      text    NOT NULL,
    left_lsn        text,
    had_rows        boolean NOT NULL,              -- before it joined, so they need a backfill
    membership_oid  bigint  NOT NULL,              -- changes if the table leaves the publication and returns
    catalog_version text    NOT NULL DEFAULT '',   -- as it joined; see table_versions()
    home            text    NOT NULL,              -- differs in a restored dump, where the OIDs and LSNs mean nothing
    PRIMARY KEY (slot, number)
);
CREATE INDEX IF NOT EXISTS roster_by_oid ON outbox_relay.roster (table_oid);
CREATE INDEX IF NOT EXISTS roster_by_prefix ON outbox_relay.roster (id_prefix);

-- Why the relay of a slot cannot deliver, for `status` and `check`.
CREATE TABLE IF NOT EXISTS outbox_relay.stalls (
    slot       text        PRIMARY KEY REFERENCES outbox_relay.slots ON DELETE CASCADE,
    sender_pid integer     NOT NULL, -- the row counts only while this WAL sender holds the slot
    cause      text        NOT NULL,
    held_id    text        NOT NULL, -- empty unless a message is held
    since      timestamptz NOT NULL
);

-- Events that could not be delivered and were set aside, whole. Use the view outbox_relay.parked.
CREATE TABLE IF NOT EXISTS outbox_relay.parked_events (
    entry       bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    slot        text        NOT NULL,
    message_id  text        NOT NULL,
    reason      text        NOT NULL,
    fields      jsonb       NOT NULL,        -- each column of the row, as text or null; correct an event here
    kinds       jsonb       NOT NULL,        -- each column's kind; "bytes" and "...+hex" are spelled \x and hex digits
                                             -- "...+reference" is too large to copy, and is in the outbox row
                                             -- the member "" says which of the slot's tables the row is from
    commit_lsn  text,                        -- null for a row from backfill
    commit_time timestamptz,
    ordinal     bigint      NOT NULL,
    from_table  boolean     NOT NULL,        -- false for a logical message
    parked_at   timestamptz NOT NULL DEFAULT now(),
    fingerprint bytea       NOT NULL UNIQUE  -- of slot, id and fields as they came, so that an event is parked only once
);

-- `parked add` asks here, through the view outbox_relay.park_requests. The relay removes a request as it parks.
CREATE TABLE IF NOT EXISTS outbox_relay.requests_to_park (
    slot       text        NOT NULL,
    message_id text        NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (slot, message_id)
);

-- Events that the broker refused for now. The active relay sends them again by itself, and removes each after its
-- confirm. Use the view outbox_relay.deferred.
CREATE TABLE IF NOT EXISTS outbox_relay.deferred_events (
    entry        bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    slot         text        COLLATE "C" NOT NULL,
    message_id   text        NOT NULL,
    reason       text        NOT NULL,
    fields       text        NOT NULL, -- these two are JSON, as for a parked event
    kinds        text        NOT NULL,
    commit_lsn   text        COLLATE "C" NOT NULL,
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
CREATE INDEX IF NOT EXISTS deferred_events_by_route ON outbox_relay.deferred_events (slot, route, entry) WHERE NOT waits;
CREATE INDEX IF NOT EXISTS deferred_events_by_key ON outbox_relay.deferred_events (ordering_key, entry);
