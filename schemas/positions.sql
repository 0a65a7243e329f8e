-- How far the relay of each slot has got. PostgreSQL saves a slot lazily and anyone can move it, so the relay records
-- its position here first. It adds to version 1 of the schema, which release 0.1.0 can therefore still use.
CREATE TABLE IF NOT EXISTS outbox_relay.positions (
    slot           text        PRIMARY KEY,
    armed          boolean     NOT NULL DEFAULT false, -- a slot that is ahead of this record is a gap, not a warning
    settled_lsn    pg_lsn,                             -- all that commits before it is settled; null if unknown
    commit_lsn     pg_lsn,                             -- the transaction of the last settled event,
    commit_time    timestamptz,
    settled_events bigint      NOT NULL DEFAULT 0,     -- how many of its events are settled,
    counted_in     text        NOT NULL DEFAULT '',    -- and for which table, publication and message prefix
    capture_stamp  text,                               -- of the catalog rows that decide what the stream carries
    needs_resend   boolean     NOT NULL DEFAULT false, -- what a failover undoes after this record cannot be excused
    origin         text,                               -- the cluster and database that wrote the row,
    timeline       bigint,                             -- on which timeline,
    written_by     xid,                                -- and in which transaction; a copy of the row has another xmin
    recorded_at    timestamptz NOT NULL DEFAULT now()
);

-- Why the relay of a slot cannot deliver, for `status` and `check`. A cause can name a message, so there is no grant.
CREATE TABLE IF NOT EXISTS outbox_relay.stalls (
    slot       text        PRIMARY KEY,
    sender_pid integer     NOT NULL, -- the row counts only while this WAL sender holds the slot
    cause      text        NOT NULL,
    held_id    text        NOT NULL, -- empty unless a message is held
    since      timestamptz NOT NULL
);
