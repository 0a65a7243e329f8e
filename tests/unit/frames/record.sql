-- Writes the same changes as each plugin encodes them, one frame a line, in hex. From the top folder, with psql
-- connected as a superuser to an empty database:  psql -qAt -f tests/unit/frames/record.sql
SET TimeZone = UTC;
CREATE TABLE outbox (id bigint, flag boolean, amount numeric, ratio float8, note text, payload bytea, doc jsonb, at timestamptz);
CREATE TABLE other (n integer PRIMARY KEY);
CREATE PUBLICATION frames FOR TABLE outbox, other WITH (publish = 'insert, truncate');
SELECT FROM pg_create_logical_replication_slot('frames_pgoutput', 'pgoutput', true);
SELECT FROM pg_create_logical_replication_slot('frames_wal2json', 'wal2json', true);

BEGIN;
INSERT INTO outbox VALUES (9007199254740993, true, 12345678901234567890.123456789000, '-0', E'"é"\n\\', '\x00ff5c', '{"a": [1]}', '2026-01-31 08:15:59.25+01');
INSERT INTO other VALUES (1);
INSERT INTO outbox VALUES (-1, false, NULL, NULL, '', '', NULL, NULL);
SELECT FROM pg_logical_emit_message(true, 'events', 'hello');
SELECT FROM pg_logical_emit_message(false, 'events', 'not transactional');
COMMIT;
BEGIN;
TRUNCATE other;
ALTER TABLE outbox DROP flag, DROP amount, DROP ratio, DROP note, DROP doc, DROP at, ADD extra text;
INSERT INTO outbox VALUES (3, 'x', 'added');
COMMIT;

SELECT encode(data, 'hex') FROM pg_logical_slot_peek_binary_changes('frames_pgoutput', NULL, NULL,
  'proto_version', '1', 'messages', 'true', 'publication_names', 'frames') \g tests/unit/frames/pgoutput.hex
SELECT encode(data, 'hex') FROM pg_logical_slot_peek_binary_changes('frames_wal2json', NULL, NULL,
  'format-version', '2', 'include-lsn', 'true', 'include-xids', 'true', 'include-timestamp', 'true', 'include-types', 'false',
  'include-type-oids', 'true', 'actions', 'insert', 'add-tables', 'public.outbox') \g tests/unit/frames/wal2json.hex
