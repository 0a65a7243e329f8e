-- Who may do what. A role that may replicate can read every change in the database and move any slot, so it needs no
-- grant here. Each function and view tests its caller itself, since a dump without privileges loses every REVOKE.

-- Not current_user, which inside most of our functions is their owner.
CREATE OR REPLACE FUNCTION outbox_relay.caller() RETURNS name LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(nullif(current_setting('role'), 'none'), session_user)::name
$$;

CREATE OR REPLACE FUNCTION outbox_relay.caller_owns(relation oid) RETURNS boolean LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_class WHERE oid = $1 AND pg_has_role(outbox_relay.caller(), relowner, 'USAGE'))
$$;

-- Gives true, or raises.
CREATE OR REPLACE FUNCTION outbox_relay.require_relay() RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    caller CONSTANT name := outbox_relay.caller();
BEGIN
    IF (SELECT rolreplication OR pg_has_role(r.oid, to_regrole('rds_replication'), 'MEMBER') OR pg_has_role(r.oid, relowner, 'USAGE')
          FROM pg_roles r, pg_class c WHERE rolname = caller AND c.oid = 'outbox_relay.slots'::regclass) THEN
        RETURN true;
    END IF;
    RAISE insufficient_privilege USING MESSAGE = format('permission denied: role %I may not replicate, and does not own schema outbox_relay', caller);
END
$$;

-- Row-level security would do the same as these views, but would make pg_dump fail for every role but the owner.
CREATE OR REPLACE VIEW outbox_relay.set_aside AS
    SELECT *, route * 2 + unwanted::integer AS lane FROM outbox_relay.set_aside_events WHERE (SELECT outbox_relay.require_relay());
CREATE OR REPLACE VIEW outbox_relay.parked AS
    SELECT entry, slot, message_id, reason, fields, kinds, commit_lsn, commit_time, ordinal, from_table, set_aside_at AS parked_at, waits
      FROM outbox_relay.set_aside_events WHERE kind = 'parked' AND (SELECT outbox_relay.require_relay());
CREATE OR REPLACE VIEW outbox_relay.deferred AS
    SELECT entry, slot, message_id, reason, fields, kinds, commit_lsn, commit_time, ordinal, from_table, set_aside_at AS deferred_at, waits
      FROM outbox_relay.set_aside_events WHERE kind = 'deferred' AND (SELECT outbox_relay.require_relay());
CREATE OR REPLACE VIEW outbox_relay.scheduled AS
    SELECT entry, slot, message_id, fields, kinds, commit_lsn, commit_time, ordinal, from_table, due_at
      FROM outbox_relay.set_aside_events WHERE kind = 'scheduled' AND (SELECT outbox_relay.require_relay());
CREATE OR REPLACE VIEW outbox_relay.discarded AS
    SELECT slot, message_id, reason, was_dropped, commit_lsn, commit_time, ordinal, discarded_at
      FROM outbox_relay.discarded_events WHERE (SELECT outbox_relay.require_relay());
CREATE OR REPLACE VIEW outbox_relay.park_requests AS SELECT * FROM outbox_relay.requests_to_park WHERE (SELECT outbox_relay.require_relay());

-- A view's condition guards neither an INSERT nor the planner's samples of a column.
CREATE OR REPLACE FUNCTION outbox_relay.guard_insert() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$ BEGIN PERFORM outbox_relay.require_relay(); RETURN NULL; END $$;
CREATE OR REPLACE TRIGGER guard BEFORE INSERT ON outbox_relay.set_aside_events EXECUTE FUNCTION outbox_relay.guard_insert();
CREATE OR REPLACE TRIGGER guard BEFORE INSERT ON outbox_relay.requests_to_park EXECUTE FUNCTION outbox_relay.guard_insert();
ALTER TABLE outbox_relay.set_aside_events ALTER message_id SET STATISTICS 0, ALTER reason SET STATISTICS 0, ALTER fields SET STATISTICS 0;
ALTER TABLE outbox_relay.requests_to_park ALTER message_id SET STATISTICS 0;
ALTER TABLE outbox_relay.discarded_events ALTER message_id SET STATISTICS 0, ALTER reason SET STATISTICS 0;

-- With a role named outbox_relay, the application's own functions can end up in this schema too.
CREATE OR REPLACE FUNCTION outbox_relay.own_functions() RETURNS name[] LANGUAGE sql IMMUTABLE AS $$
    SELECT '{add_table, caller, caller_owns, census, change_roster, clear_roster, column_for, enter_table, filter_prefix,
             forget_slot, guard_insert, home, join_line, join_table, keep_logged, last_restored_id, leave_table, lines,
             local_roster, lock_lines, mark_time, membership, misfit, move_up, note_cleaner, note_deletions,
             note_destination, note_discards, note_gap, note_guard, note_server_start, note_unaccounted, note_upgrade,
             note_wildcards, origin, own_functions, privilege_changes, publish_table, record_position, record_slot,
             record_stall, rename_table, renew_roster, renew_slot, require_holder, require_relay, reset_position,
             set_privileges, stall_of, table_versions, timeline, uncleanable, unexplained_rewrites, widen_slot,
             write_table}'::name[]
$$;

-- The statements that would put the privileges right. Every role gets what holds no event. The tables that do hold
-- events are for roles that may read every outbox table in full: the database's owner is given them, so that it can
-- make a dump, and any other role keeps what it was granted, by default privileges or by hand.
CREATE OR REPLACE FUNCTION outbox_relay.privilege_changes() RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH relations AS (SELECT oid, relname, relowner, relacl FROM pg_class WHERE relnamespace = 'outbox_relay'::regnamespace),
         private AS (SELECT * FROM relations WHERE relname IN ('set_aside_events', 'requests_to_park', 'stalls', 'discarded_events')),
         grants AS (SELECT DISTINCT private.oid, grantee FROM private, aclexplode(relacl) WHERE grantee <> relowner),
         database_owner AS (SELECT 'pg_database_owner'::regrole::oid AS grantee, datdba FROM pg_database WHERE datname = current_database()),
         readers AS MATERIALIZED (
             SELECT grantee FROM (SELECT grantee FROM grants UNION SELECT grantee FROM database_owner) candidates
               LEFT JOIN database_owner USING (grantee) JOIN pg_roles r ON r.oid = coalesce(datdba, grantee)
              WHERE NOT EXISTS (SELECT FROM outbox_relay.roster JOIN pg_class c ON c.oid = table_oid::oid
                                 WHERE left_lsn IS NULL AND NOT (has_table_privilege(r.oid, c.oid, 'SELECT') AND
                                       has_schema_privilege(r.oid, relnamespace, 'USAGE') AND
                                       (NOT relrowsecurity OR rolbypassrls OR pg_has_role(r.oid, relowner, 'USAGE'))))
                -- Without a table, no grant shows who may read events. Before the first slot, there are none.
                AND (datdba IS NOT NULL OR NOT EXISTS (SELECT FROM outbox_relay.slots)
                     OR EXISTS (SELECT FROM outbox_relay.roster JOIN pg_class c ON c.oid = table_oid::oid WHERE left_lsn IS NULL)))
    SELECT 'GRANT USAGE ON SCHEMA outbox_relay TO PUBLIC' WHERE NOT has_schema_privilege('public', 'outbox_relay', 'USAGE')
 UNION ALL
    SELECT format('GRANT %s ON %s TO PUBLIC', privileges, oid::regclass)
      FROM (VALUES ('SELECT', '{schema_version, slots, positions, time_marks, roster, set_aside_events_entry_seq, discarded}'::name[]),
                   ('SELECT, INSERT, UPDATE, DELETE', '{set_aside, parked, deferred, scheduled, park_requests}')) wanted (privileges, names)
      JOIN relations ON relname = ANY (names)
     WHERE EXISTS (SELECT FROM string_to_table(privileges, ', ') privilege WHERE NOT has_table_privilege('public', oid, privilege))
 UNION ALL
    SELECT format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', oid::regprocedure) FROM pg_proc
     WHERE pronamespace = 'outbox_relay'::regnamespace AND proname = ANY (outbox_relay.own_functions())
       AND NOT has_function_privilege('public', oid, 'EXECUTE')
 UNION ALL
    SELECT format('GRANT SELECT ON %s TO pg_database_owner', oid::regclass) FROM private, database_owner JOIN readers USING (grantee)
     WHERE NOT has_table_privilege(grantee, oid, 'SELECT')
 UNION ALL
    SELECT format('REVOKE ALL ON %s FROM %s CASCADE', oid::regclass, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
      FROM grants WHERE grantee NOT IN (TABLE readers)
$$;

-- PostgreSQL only warns if the caller may not grant or revoke, so the result is tested.
CREATE OR REPLACE FUNCTION outbox_relay.set_privileges() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    change text;
BEGIN
    FOR change IN SELECT outbox_relay.privilege_changes() LOOP EXECUTE change; END LOOP;
    FOR change IN SELECT outbox_relay.privilege_changes() LOOP
        RAISE insufficient_privilege USING MESSAGE = 'only the owner of schema outbox_relay can ' || change;
    END LOOP;
END
$$;
