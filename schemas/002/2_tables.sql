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
    recorded_at         timestamptz NOT NULL DEFAULT now(),
    source_id           text        NOT NULL DEFAULT '',    -- in its CloudEvents' source; empty if it may have sent some without
    server_starts       text        NOT NULL DEFAULT '',    -- see note_server_start()
    destination         jsonb       NOT NULL DEFAULT '{}',  -- a list for each subject; see note_destination()
    wildcards           jsonb       NOT NULL DEFAULT '[]',  -- those of --table at the last init, for add_table()
    cleaner             jsonb       NOT NULL DEFAULT '{}',  -- the role and the privileges of its last relay's clean-up, if any
    accounted_from      text        NOT NULL DEFAULT '0/0'  -- from this LSN on, a settled event is delivered, set aside or discarded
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
    recorded_at     timestamptz NOT NULL DEFAULT now(),
    oldest_open     text                                -- catalog_version covers every transaction before this one
);

-- When the WAL had reached certain positions. An LSN has no time of its own, and `replay --since` needs one.
CREATE TABLE IF NOT EXISTS outbox_relay.time_marks (
    slot      text        NOT NULL REFERENCES outbox_relay.slots ON DELETE CASCADE,
    marked_at timestamptz NOT NULL,
    lsn       text        NOT NULL, -- all that commits before it had done so by then
    origin    text        NOT NULL, -- as in positions
    PRIMARY KEY (slot, marked_at)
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
    position_prefix text,                          -- for want of an id column; null in a slot without a source_id
    restored_from   integer,                       -- the table whose dump it came from,
    restored_up_to  text,                          -- and the highest id that keeps that table's prefix
    guard           text,                          -- see note_guard()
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
    since      timestamptz NOT NULL,
    only_slows boolean     NOT NULL  -- events do flow, but fall behind
);

-- Events that cannot go now, whole. Use the views outbox_relay.parked, deferred and scheduled.
--
-- The entries of one ordering key form a line. An entry waits if an earlier one in its line is not unwanted, or if both
-- are unwanted and have one route. Those that do not wait are the heads of the line.
CREATE TABLE IF NOT EXISTS outbox_relay.set_aside_events (
    entry        bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    slot         text        COLLATE "C" NOT NULL,
    kind         text        NOT NULL, -- who has it tried: an operator if parked, the relay if deferred, time if scheduled
    message_id   text        NOT NULL,
    reason       text        NOT NULL,
    fields       jsonb       NOT NULL, -- each column of the row, as text or null; correct an event here
    kinds        jsonb       NOT NULL, -- each column's kind; "bytes" and "...+hex" are spelled \x and hex digits
                                       -- "...+reference" is too large to copy, and is in the outbox row
                                       -- the member "" says which of the slot's tables the row is from
    commit_lsn   text,                 -- null for a row from backfill
    commit_time  timestamptz,
    ordinal      bigint      NOT NULL,
    from_table   boolean     NOT NULL, -- false for a logical message
    set_aside_at timestamptz NOT NULL DEFAULT now(),
    due_at       timestamptz,          -- of a scheduled event
    route        bigint      NOT NULL, -- a hash of the exchange and the routing key
    ordering_key bigint,               -- a hash too; null if the event has none
    unwanted     boolean     NOT NULL, -- no queue was bound for its route
    waits        boolean,              -- null for a scheduled event, which is in no line
    bytes        bigint      NOT NULL,
    fingerprint  bytea       NOT NULL  -- of slot, id and fields as they came, so that an event is set aside only once
);
-- The table swings between empty and large, so its statistics mislead. Each query can use only one of these.
CREATE INDEX IF NOT EXISTS set_aside_lanes ON outbox_relay.set_aside_events (slot, (route * 2 + unwanted::integer), entry)
    WHERE NOT waits AND kind = 'deferred';
CREATE INDEX IF NOT EXISTS set_aside_heads ON outbox_relay.set_aside_events (ordering_key, entry) WHERE NOT waits;
CREATE INDEX IF NOT EXISTS set_aside_waiting ON outbox_relay.set_aside_events (ordering_key, entry) WHERE waits;
CREATE INDEX IF NOT EXISTS set_aside_unwanted ON outbox_relay.set_aside_events (ordering_key, route, entry) WHERE unwanted;
CREATE INDEX IF NOT EXISTS set_aside_schedule ON outbox_relay.set_aside_events (slot, due_at, entry) WHERE kind = 'scheduled';
CREATE INDEX IF NOT EXISTS set_aside_fingerprints ON outbox_relay.set_aside_events (fingerprint);

-- `parked add` asks here, through the view outbox_relay.park_requests. The relay removes a request as it parks.
CREATE TABLE IF NOT EXISTS outbox_relay.requests_to_park (
    slot       text        NOT NULL,
    message_id text        NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (slot, message_id)
);

-- The last events that were given up undelivered, without their rows. Use the view outbox_relay.discarded.
CREATE TABLE IF NOT EXISTS outbox_relay.discarded_events (
    slot         text        NOT NULL,
    was_dropped  boolean     NOT NULL, -- by a setting of the relay, and not by a person
    number       bigint      NOT NULL, -- counts up among those of the slot and the kind
    message_id   text        NOT NULL,
    reason       text        NOT NULL,
    commit_lsn   text,                 -- as in set_aside_events
    commit_time  timestamptz,
    ordinal      bigint      NOT NULL,
    discarded_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (slot, was_dropped, number)
);
