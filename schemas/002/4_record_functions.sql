-- How a slot's row, its position and its stall are written.

CREATE OR REPLACE FUNCTION outbox_relay.origin() RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT system_identifier || '/' || d.oid FROM pg_control_system(), pg_database d WHERE datname = current_database()
$$;

-- The name of a WAL file starts with its timeline. The control file learns of a promotion only at a checkpoint.
CREATE OR REPLACE FUNCTION outbox_relay.timeline() RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint
$$;

-- Gives the last few times at which the server was seen to have started, in microseconds, the present one first.
CREATE OR REPLACE FUNCTION outbox_relay.note_server_start(slot text) RETURNS SETOF text
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.require_relay();
    UPDATE outbox_relay.slots s SET server_starts = array_to_string((started || string_to_array(server_starts, ' '))[:4], ' ')
      FROM concat((extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint) started
     WHERE s.slot = $1 AND split_part(server_starts, ' ', 1) <> started;
    SELECT string_to_table(server_starts, ' ') FROM outbox_relay.slots s WHERE s.slot = $1;
$$;

-- What cannot be read back from the destination: the partitions that a super stream had, and what a queue was bound to.
-- A list only grows.
CREATE OR REPLACE FUNCTION outbox_relay.note_destination(slot text, subject text, items jsonb) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.require_relay();
    UPDATE outbox_relay.slots s SET destination = destination || jsonb_build_object($2, coalesce(destination -> $2, '[]') || $3)
     WHERE s.slot = $1 AND NOT coalesce(destination -> $2, '[]') @> $3;
$$;

CREATE OR REPLACE FUNCTION outbox_relay.note_wildcards(slot text, wildcards jsonb) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.require_relay();
    UPDATE outbox_relay.slots s SET wildcards = $2 WHERE s.slot = $1;
$$;

-- A relay says which privileges on a table its clean-up takes, as GRANT lists them.
CREATE OR REPLACE FUNCTION outbox_relay.note_cleaner(slot text, privileges text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.require_relay();
    UPDATE outbox_relay.slots s SET cleaner = wanted
      FROM coalesce((SELECT jsonb_build_object('role', outbox_relay.caller(), 'privileges', string_to_array($2, ', ')) WHERE $2 <> ''), '{}') wanted
     WHERE s.slot = $1 AND cleaner <> wanted;
$$;

-- Of the events that commit before this LSN, some may have been passed over, or discarded without a record.
CREATE OR REPLACE FUNCTION outbox_relay.note_unaccounted(slot text, before pg_lsn) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.require_relay();
    UPDATE outbox_relay.slots s SET accounted_from = $2 WHERE s.slot = $1 AND accounted_from::pg_lsn < $2;
$$;

-- Makes the slot's own position the recorded one. A slot that is lost has none, and any new one is then ahead.
CREATE OR REPLACE FUNCTION outbox_relay.reset_position(slot text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.require_relay(), outbox_relay.note_server_start($1);
    DELETE FROM outbox_relay.positions p WHERE p.slot = $1;
    INSERT INTO outbox_relay.positions (slot, settled_lsn, origin, timeline, written_by)
    SELECT $1, coalesce((SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = $1), '0/0'),
           outbox_relay.origin(), outbox_relay.timeline(), pg_current_xact_id()::xid;
    UPDATE outbox_relay.slots s SET accounted_from = settled_lsn FROM outbox_relay.positions p WHERE s.slot = $1 AND p.slot = $1;
$$;

-- Begins the record of a slot, with an empty roster. The publication counts only if the slot turns out to have pgoutput.
CREATE OR REPLACE FUNCTION outbox_relay.record_slot(slot text, publication text, message_prefix text, names_tables boolean)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    live pg_replication_slots;
BEGIN
    PERFORM outbox_relay.require_relay();
    SELECT * INTO STRICT live FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database();
    -- Its reader would move it past the record, which is a gap.
    IF live.active THEN
        RAISE object_in_use USING MESSAGE = format('slot %s cannot be recorded while pid %s reads it', $1, live.active_pid);
    END IF;
    INSERT INTO outbox_relay.slots (slot, publication, message_prefix, names_tables, source_id)
    VALUES ($1, CASE live.plugin WHEN 'pgoutput' THEN $2 ELSE '' END, $3, $4,
            CASE current_setting('outbox_relay.new_slot', true) WHEN $1 THEN right(gen_random_uuid()::text, 12) ELSE '' END);
    PERFORM outbox_relay.reset_position($1);
END
$$;

-- A slot can gain a message prefix, or room for more tables, without a gap.
CREATE OR REPLACE FUNCTION outbox_relay.widen_slot(slot text, message_prefix text, names_tables boolean) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.require_relay();
    UPDATE outbox_relay.slots s SET message_prefix = coalesce(nullif(s.message_prefix, ''), $2), names_tables = s.names_tables OR $3
     WHERE s.slot = $1;
$$;

-- The first gap is kept, since it has the earliest position.
CREATE OR REPLACE FUNCTION outbox_relay.note_gap(slot text, cause text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.require_relay();
    UPDATE outbox_relay.slots s SET noticed_break = $2, rows_before_upgrade = NULL WHERE s.slot = $1 AND noticed_break = '';
$$;

CREATE OR REPLACE FUNCTION outbox_relay.note_upgrade(slot text, row_count bigint) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.require_relay();
    UPDATE outbox_relay.slots s SET rows_before_upgrade = $2 WHERE s.slot = $1;
$$;

-- Ends a gap that was accepted, or a major upgrade. If rows were left out, they may count from now on, so a transaction
-- that was delivered in part has to come again whole.
CREATE OR REPLACE FUNCTION outbox_relay.renew_slot(slot text, publication text, message_prefix text, complete_from pg_lsn)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.require_relay();
    UPDATE outbox_relay.positions p SET settled_events = 0, written_by = pg_current_xact_id()::xid FROM outbox_relay.slots s
     WHERE p.slot = $1 AND s.slot = $1 AND s.complete_from::pg_lsn <> $4 AND written_by = p.xmin::text;
    UPDATE outbox_relay.slots s
       SET publication = $2, message_prefix = $3, complete_from = $4, noticed_break = '', rows_before_upgrade = NULL, recorded_at = now()
     WHERE s.slot = $1;
    SELECT outbox_relay.note_unaccounted($1, greatest(settled_lsn::pg_lsn, commit_lsn::pg_lsn + 1)) FROM outbox_relay.positions p WHERE p.slot = $1;
$$;

CREATE OR REPLACE FUNCTION outbox_relay.forget_slot(slot text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.require_relay();
    DELETE FROM outbox_relay.slots s WHERE s.slot = $1;
    DELETE FROM outbox_relay.discarded_events d WHERE d.slot = $1;
$$;

-- Only the user whose WAL sender holds the slot may record its progress. So a relay that has lost the slot without
-- noticing cannot overwrite the record of its successor.
CREATE OR REPLACE FUNCTION outbox_relay.require_holder(slot text, sender_pid integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_replication_slots s, pg_stat_get_activity($2) a
                    WHERE s.slot_name = $1 AND s.database = current_database() AND s.active_pid = $2
                      AND pg_get_userbyid(a.usesysid) = session_user) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('%s does not hold slot %s', session_user, $1);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION outbox_relay.record_position(
    slot text, sender_pid integer, settled_lsn pg_lsn, commit_lsn pg_lsn, commit_time timestamptz,
    settled_events bigint, counted_with text, catalog_version text, needs_resend boolean, oldest_open xid DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO outbox_relay.positions AS p
    VALUES ($1, $3, $4, $5, $6, $7, $8, $9, outbox_relay.origin(), outbox_relay.timeline(), pg_current_xact_id()::xid, now(), $10)
        ON CONFLICT ON CONSTRAINT positions_pkey DO UPDATE
       SET settled_lsn = $3, commit_lsn = $4, commit_time = $5, settled_events = $6, counted_with = $7,
           catalog_version = $8, needs_resend = $9, origin = excluded.origin, timeline = excluded.timeline,
           written_by = excluded.written_by, recorded_at = now(), oldest_open = $10
     -- A write that timed out can still arrive after a later one. It must not put the record behind the slot.
     WHERE NOT (p.origin = excluded.origin AND p.timeline = excluded.timeline AND p.written_by = p.xmin::text
                AND p.settled_lsn::pg_lsn > $3 AND p.settled_lsn::pg_lsn <= pg_current_wal_lsn());

    -- Tested after the row is locked, so that a successor's first write waits for this one and then replaces it.
    PERFORM outbox_relay.require_holder($1, $2);
END
$$;

-- Gives the position that it marks. The commit lies beyond that, so a stream is sure to reach it.
CREATE OR REPLACE FUNCTION outbox_relay.mark_time(slot text) RETURNS pg_lsn
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    here CONSTANT pg_lsn := pg_current_wal_insert_lsn();
BEGIN
    PERFORM outbox_relay.require_relay(), pg_current_xact_id();
    INSERT INTO outbox_relay.time_marks SELECT $1, clock_timestamp(), here, outbox_relay.origin() FROM outbox_relay.slots s WHERE s.slot = $1
        ON CONFLICT DO NOTHING;
    DELETE FROM outbox_relay.time_marks m WHERE m.slot = $1 AND marked_at = ANY (ARRAY(
        SELECT marked_at FROM (SELECT * FROM outbox_relay.time_marks t WHERE t.slot = $1 ORDER BY marked_at LIMIT 100) oldest
         WHERE origin <> (SELECT outbox_relay.origin())
            OR lsn::pg_lsn < (SELECT min(confirmed_flush_lsn) FROM pg_replication_slots WHERE slot_name IN ($1, $1 || '_history'))));
    RETURN here;
END
$$;

-- An empty cause ends the stall.
CREATE OR REPLACE FUNCTION outbox_relay.record_stall(
    slot text, sender_pid integer, cause text, held_id text, since timestamptz, only_slows boolean
) RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.require_holder($1, $2);
    DELETE FROM outbox_relay.stalls s WHERE s.slot = $1;
    INSERT INTO outbox_relay.stalls SELECT $1, $2, $3, $4, $5, $6 WHERE $3 <> '';
$$;

-- A cause can name a message, so this is for those who may also see the relay's queries in pg_stat_activity.
CREATE OR REPLACE FUNCTION outbox_relay.stall_of(slot text) RETURNS TABLE (cause text, held_id text, since timestamptz, only_slows boolean)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.cause, s.held_id, s.since, s.only_slows
      FROM outbox_relay.stalls s JOIN pg_replication_slots ON slot_name = s.slot AND active_pid = s.sender_pid,
           pg_stat_get_activity(s.sender_pid) a
     WHERE s.slot = $1
       AND (pg_has_role(session_user, a.usesysid, 'USAGE') OR pg_has_role(session_user, 'pg_read_all_stats', 'USAGE'))
$$;
