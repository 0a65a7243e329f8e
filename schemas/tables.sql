-- The tables of a slot that serves several. A table's rows are events of the slot if their transaction commits between
-- joined_lsn and left_lsn, so every reader of the slot or of its history finds the same events. Rows stay for as long as
-- the slot does: history and parked events refer to them, and an id prefix must never pass to another table.
CREATE TABLE IF NOT EXISTS outbox_relay.tables (
    slot           text     NOT NULL,
    number         integer  NOT NULL,              -- 0 is the table that the slot served alone before
    table_oid      oid      NOT NULL,
    table_name     text     NOT NULL,              -- with its schema, quoted
    former_names   text[]   NOT NULL DEFAULT '{}', -- wal2json names a row's table as it was called then
    renamed_at     pg_lsn[] NOT NULL DEFAULT '{}', -- where each of those ends, and the next name begins
    matched_by     text     NOT NULL,              -- the value of --table
    may_be_dropped boolean  NOT NULL,              -- only a wildcard matches it
    id_prefix      text     NOT NULL,
    has_uuids      boolean  NOT NULL,              -- ids from its column do without the prefix
    joined_lsn     pg_lsn   NOT NULL,
    left_lsn       pg_lsn,
    had_rows       boolean  NOT NULL,              -- before it joined, so they need a backfill
    membership_oid oid      NOT NULL,              -- as in outbox_relay.slots
    stamp          text     NOT NULL,              -- see table_stamps()
    home           text     NOT NULL,              -- differs in a restored dump, where the OIDs and LSNs mean nothing
    PRIMARY KEY (slot, number)
);
CREATE INDEX IF NOT EXISTS tables_by_oid ON outbox_relay.tables (table_oid);
CREATE INDEX IF NOT EXISTS tables_by_prefix ON outbox_relay.tables (id_prefix);
