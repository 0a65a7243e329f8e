-- The positions hold no event, so any role may read them. A relay writes them through record_position(), with no grant.
GRANT SELECT ON outbox_relay.positions TO PUBLIC;

CREATE OR REPLACE FUNCTION outbox_relay.origin() RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT system_identifier || '/' || d.oid FROM pg_control_system(), pg_database d WHERE datname = current_database()
$$;

-- The name of a WAL file starts with its timeline. The control file learns of a promotion only at a checkpoint.
CREATE OR REPLACE FUNCTION outbox_relay.timeline() RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint
$$;

-- Only the user whose WAL sender holds the slot may record its position. That user could move the slot anyway, and a
-- relay that has lost the slot without noticing cannot overwrite the record of its successor.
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
    settled_events bigint, counted_in text, capture_stamp text, needs_resend boolean
) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO outbox_relay.positions AS p
    VALUES ($1, false, $3, $4, $5, $6, $7, $8, $9,
            outbox_relay.origin(), outbox_relay.timeline(), pg_current_xact_id()::xid)
        ON CONFLICT ON CONSTRAINT positions_pkey DO UPDATE
       SET settled_lsn = $3, commit_lsn = $4, commit_time = $5, settled_events = $6, counted_in = $7,
           capture_stamp = $8, needs_resend = $9, origin = excluded.origin, timeline = excluded.timeline,
           written_by = excluded.written_by, recorded_at = now()
     -- A write that timed out can still arrive after a later one. It must not put the record behind the slot.
     WHERE (p.origin = excluded.origin AND p.timeline = excluded.timeline AND p.written_by = p.xmin
            AND p.settled_lsn > $3 AND p.settled_lsn <= pg_current_wal_lsn()) IS NOT TRUE;

    -- Tested after the row is locked, so that a successor's first write waits for this one and then replaces it.
    PERFORM outbox_relay.require_holder($1, $2);
END
$$;

-- PostgreSQL 14 notices that a table has become a partition only when its streams meet a change of some publication.
CREATE OR REPLACE FUNCTION outbox_relay.refresh_streams() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('CREATE PUBLICATION %1$I; DROP PUBLICATION %1$I', 'outbox_relay_refresh_' || pg_backend_pid());
END
$$;

-- An empty cause ends the stall.
CREATE OR REPLACE FUNCTION outbox_relay.record_stall(
    slot text, sender_pid integer, cause text, held_id text, since timestamptz
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox_relay.require_holder($1, $2);
    DELETE FROM outbox_relay.stalls s WHERE s.slot = $1;
    INSERT INTO outbox_relay.stalls SELECT $1, $2, $3, $4, $5 WHERE $3 <> '';
END
$$;

-- For those who may also see the relay's queries in pg_stat_activity.
CREATE OR REPLACE FUNCTION outbox_relay.stall_of(slot text) RETURNS TABLE (cause text, held_id text, since timestamptz)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT s.cause, s.held_id, s.since
      FROM outbox_relay.stalls s JOIN pg_replication_slots ON slot_name = s.slot AND active_pid = s.sender_pid,
           pg_stat_get_activity(s.sender_pid) a
     WHERE s.slot = $1
       AND (pg_has_role(session_user, a.usesysid, 'USAGE') OR pg_has_role(session_user, 'pg_read_all_stats', 'USAGE'))
$$;

GRANT EXECUTE ON FUNCTION outbox_relay.origin, outbox_relay.timeline, outbox_relay.record_position,
    outbox_relay.refresh_streams, outbox_relay.record_stall, outbox_relay.stall_of TO PUBLIC;

-- The teardown of release 0.1.0 does not know this table. A row that it left would be a gap for the next slot.
CREATE OR REPLACE FUNCTION outbox_relay.forget_position() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM outbox_relay.positions WHERE slot = OLD.slot;
    DELETE FROM outbox_relay.stalls WHERE slot = OLD.slot;
    DELETE FROM outbox_relay.tables WHERE slot = OLD.slot;
    RETURN NULL;
END
$$;
REVOKE EXECUTE ON FUNCTION outbox_relay.forget_position FROM PUBLIC;

CREATE OR REPLACE TRIGGER forget_position AFTER DELETE ON outbox_relay.slots
    FOR EACH ROW EXECUTE FUNCTION outbox_relay.forget_position();
