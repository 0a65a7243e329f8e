-- Clears the way for version 2: stops the relays that do not know it, and moves what version 1 stored into the tables
-- old_*, from which the last file of this migration takes it. Those are unlogged, so that no publication sends them.
DO $$
DECLARE
    has_version_1 boolean :=
        EXISTS (SELECT FROM pg_attribute WHERE attrelid = to_regclass('outbox_relay.slots') AND attname = 'name_stamp');
    recorded_slots text[];
    stopped_slots text[] := '{}';
    holder record;
    name text;
BEGIN
    -- A former subscriber has the columns of both versions, and the rows of the later one. It has no use for a position.
    IF has_version_1 AND to_regclass('outbox_relay.roster') IS NOT NULL THEN
        IF EXISTS (SELECT FROM outbox_relay.schema_version WHERE version = 2) THEN
            has_version_1 := false;
            DROP TABLE IF EXISTS outbox_relay.positions, outbox_relay.tables, outbox_relay.stalls;
            ALTER TABLE outbox_relay.slots DROP table_name CASCADE, DROP table_oid CASCADE, DROP membership_oid, DROP name_stamp;
        END IF;
    END IF;

    SELECT min(ev_class::regclass::text) INTO name
      FROM pg_depend JOIN pg_rewrite r ON r.oid = objid JOIN pg_class c ON c.oid = refobjid
     WHERE has_version_1 AND classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass
       AND relnamespace = to_regnamespace('outbox_relay') AND relname ~ '^(slots|positions|tables|stalls|parked|deferred|park_requests)$';
    IF name IS NOT NULL THEN
        RAISE feature_not_supported USING MESSAGE = format('view %s reads a table that is to be replaced', name),
            HINT = 'drop the view, and create it again afterwards';
    END IF;

    IF has_version_1 THEN
        -- A relay reads the version whenever it connects. It now waits for our commit, and then exits.
        LOCK outbox_relay.schema_version;
        recorded_slots := ARRAY(SELECT slot FROM outbox_relay.slots);
    END IF;
    FOR holder IN SELECT slot_name, active_pid FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
                   WHERE database = current_database() AND NOT temporary
                     AND (slot_name = ANY (recorded_slots) OR application_name ~ '^outbox-relay(/|$)') LOOP
        BEGIN
            PERFORM pg_terminate_backend(holder.active_pid, 10000);
        EXCEPTION WHEN insufficient_privilege THEN
            RAISE feature_not_supported USING HINT = 'stop it, and run init again',
                MESSAGE = format('an older relay holds slot %s, and this role may not stop it', holder.slot_name);
        END;
        stopped_slots := stopped_slots || holder.slot_name::text;
    END LOOP;

    -- Whoever migrates, the schema's objects keep their owner.
    PERFORM set_config('role', pg_get_userbyid(relowner), true) FROM pg_class WHERE oid = to_regclass('outbox_relay.slots');
    IF to_regnamespace('outbox_relay') IS NULL THEN CREATE SCHEMA outbox_relay; END IF;

    FOR name IN SELECT tablename FROM pg_tables
                 WHERE schemaname = 'outbox_relay' AND tablename IN ('deferred', 'parked', 'park_requests') ORDER BY 1 LOOP
        EXECUTE format('ALTER TABLE outbox_relay.%I RENAME TO %I', name, 'old_' || name);
    END LOOP;

    IF has_version_1 THEN
        -- Release 0.1.0 had neither of these.
        CREATE UNLOGGED TABLE IF NOT EXISTS outbox_relay.positions (
            slot text, armed boolean, settled_lsn pg_lsn, commit_lsn pg_lsn, commit_time timestamptz, settled_events bigint,
            counted_in text, capture_stamp text, needs_resend boolean, origin text, timeline bigint, written_by xid);
        CREATE UNLOGGED TABLE IF NOT EXISTS outbox_relay.tables (
            slot text, number integer, table_oid oid, table_name text, former_names text[], renamed_at pg_lsn[],
            matched_by text, may_be_dropped boolean, id_prefix text, has_uuids boolean, joined_lsn pg_lsn, left_lsn pg_lsn,
            had_rows boolean, membership_oid oid, stamp text, home text);
        LOCK outbox_relay.tables, outbox_relay.positions, outbox_relay.slots;

        CREATE UNLOGGED TABLE outbox_relay.old_slots AS
            SELECT *, xmin AS written_by, starts_with(table_name, 'outbox_relay."several tables') AS has_roster FROM outbox_relay.slots;
        CREATE UNLOGGED TABLE outbox_relay.old_positions AS
            SELECT *, written_by::text = xmin::text AS is_original, slot = ANY (stopped_slots) AS was_held FROM outbox_relay.positions;
        CREATE UNLOGGED TABLE outbox_relay.old_tables AS
            SELECT *, split_part(home, '/', 3) = tableoid::text AS is_original FROM outbox_relay.tables;
        -- A subscriber has to lose these rows before it gets the new ones.
        DELETE FROM outbox_relay.positions;
        DELETE FROM outbox_relay.slots;
    END IF;

    -- A slot's record needs its row and its roster, so this also clears what is left if either table was dropped.
    IF has_version_1 OR to_regclass('outbox_relay.slots') IS NULL OR to_regclass('outbox_relay.roster') IS NULL THEN
        DROP TABLE IF EXISTS outbox_relay.roster CASCADE;
        DROP TABLE IF EXISTS outbox_relay.slots, outbox_relay.positions, outbox_relay.tables, outbox_relay.stalls,
            outbox_relay.time_marks;
    END IF;
    DROP TABLE IF EXISTS outbox_relay.old_park_requests;
    DROP ROUTINE IF EXISTS outbox_relay.add_table, outbox_relay.change_tables, outbox_relay.forget_position,
        outbox_relay.home, outbox_relay.keep_several, outbox_relay.mark_deferred, outbox_relay.origin,
        outbox_relay.publish_table, outbox_relay.record_position, outbox_relay.record_stall, outbox_relay.refresh_streams,
        outbox_relay.require_holder, outbox_relay.serve_several, outbox_relay.stall_of, outbox_relay.table_stamps,
        outbox_relay.timeline, outbox_relay.touch_slots CASCADE;
END
$$;
