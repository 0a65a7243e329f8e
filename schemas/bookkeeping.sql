-- What `outbox-relay init` records, so that a lost slot or a replaced table can be told from a first start.
CREATE SCHEMA IF NOT EXISTS outbox_relay;

-- One row for each version of this schema that has been applied.
CREATE TABLE IF NOT EXISTS outbox_relay.schema_version (version integer PRIMARY KEY);
INSERT INTO outbox_relay.schema_version VALUES (1) ON CONFLICT DO NOTHING;

CREATE TABLE IF NOT EXISTS outbox_relay.slots (
    slot           text        PRIMARY KEY,
    table_name     text        NOT NULL,               -- with its schema, quoted; empty without a table
    table_oid      oid         NOT NULL,               -- changes if the table is recreated
    publication    text        NOT NULL,               -- empty with wal2json
    membership_oid oid         NOT NULL,               -- changes if the table leaves the publication and returns
    name_stamp     text        NOT NULL,               -- changes if the table is renamed; empty with pgoutput
    message_prefix text        NOT NULL,               -- a relay without it would pass over the logical messages
    complete_from  pg_lsn      NOT NULL DEFAULT '0/0', -- the stream may lack events before this
    noticed_break  text        NOT NULL DEFAULT '',    -- stays, even once mended, until init --accept-gap
    recorded_at    timestamptz NOT NULL DEFAULT now()
);

-- Any role that runs a relay may compare its slot with the record. The record holds no event.
GRANT USAGE ON SCHEMA outbox_relay TO PUBLIC;
GRANT SELECT ON outbox_relay.schema_version, outbox_relay.slots TO PUBLIC;
