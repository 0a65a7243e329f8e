-- Takes what the first file of this migration has set aside.
DO $$
DECLARE
    kind text;
    reader text;
    partitioned text;
    -- A former subscriber has been sent them already.
    has_rows CONSTANT boolean := EXISTS (SELECT FROM outbox_relay.set_aside_events);
BEGIN
    -- Parked events have been overtaken already, so they get no key. They keep their numbers, and the deferred follow.
    ALTER TABLE outbox_relay.set_aside_events DISABLE TRIGGER join_line;
    IF to_regclass('outbox_relay.old_parked') IS NOT NULL THEN
        INSERT INTO outbox_relay.set_aside_events OVERRIDING SYSTEM VALUE
        SELECT entry, slot, 'parked', message_id, reason, fields, kinds, commit_lsn, commit_time, ordinal, from_table, parked_at, NULL,
               0, NULL, false, false, octet_length(fields::text), fingerprint
          FROM outbox_relay.old_parked WHERE NOT has_rows;
    END IF;
    IF to_regclass('outbox_relay.old_deferred') IS NOT NULL THEN
        INSERT INTO outbox_relay.set_aside_events OVERRIDING SYSTEM VALUE
        SELECT entry + (SELECT coalesce(max(entry), 0) FROM outbox_relay.set_aside_events), slot, 'deferred', message_id, reason,
               fields::jsonb, kinds::jsonb, commit_lsn, commit_time, ordinal, from_table, deferred_at, NULL,
               route, ordering_key, false, waits, bytes, sha256(convert_to(concat_ws(' ', slot, message_id, fields), getdatabaseencoding()))
          FROM outbox_relay.old_deferred WHERE NOT has_rows;
    END IF;
    ALTER TABLE outbox_relay.set_aside_events ENABLE TRIGGER join_line;
    FOR kind IN SELECT each FROM unnest('{parked, deferred}'::text[]) each WHERE to_regclass('outbox_relay.old_' || each) IS NOT NULL LOOP
        -- Such as the role that makes the backups. set_privileges() judges it.
        FOR reader IN SELECT rolname FROM pg_class c, aclexplode(relacl) JOIN pg_roles r ON r.oid = grantee
                       WHERE c.oid = to_regclass('outbox_relay.old_' || kind) AND privilege_type = 'SELECT' AND NOT rolreplication LOOP
            EXECUTE format('GRANT SELECT ON outbox_relay.set_aside_events, outbox_relay.requests_to_park, outbox_relay.stalls, outbox_relay.discarded_events TO %I', reader);
        END LOOP;
        EXECUTE format('DROP TABLE outbox_relay.%I', 'old_' || kind);
    END LOOP;
    -- Neither that nor a subscription moves the sequence.
    PERFORM setval('outbox_relay.set_aside_events_entry_seq', max(entry)) FROM outbox_relay.set_aside_events
     HAVING max(entry) >= (SELECT last_value FROM outbox_relay.set_aside_events_entry_seq);
    IF to_regclass('outbox_relay.old_slots') IS NULL THEN RETURN; END IF;

    -- A slot that init never saw has only a position, which says what its relay read.
    INSERT INTO outbox_relay.old_slots (slot, table_name, table_oid, publication, membership_oid, message_prefix, complete_from,
                                        noticed_break, recorded_at, written_by, has_roster)
    SELECT slot, CASE member WHEN 0 THEN '' ELSE coalesce((SELECT oid::regclass::text FROM pg_class WHERE oid = member), 'public.outbox') END,
           member, CASE plugin WHEN 'wal2json' THEN '' ELSE coalesce(pubname, slot) END, membership, split_part(counted_in, ' ', 3), '0/0',
           CASE WHEN plugin = 'pgoutput' AND member <> 0 AND pubname IS NULL THEN 'the outbox table left its publication' ELSE '' END,
           now(), '0', false
      FROM outbox_relay.old_positions JOIN pg_replication_slots ON slot_name = slot AND database = current_database(),
           CAST(nullif(split_part(counted_in, ' ', 1), '') AS oid) member, CAST(nullif(split_part(counted_in, ' ', 2), '') AS oid) membership
           LEFT JOIN pg_publication p ON p.oid IN (membership, (SELECT prpubid FROM pg_publication_rel WHERE oid = membership))
     WHERE counted_in <> '' AND slot NOT IN (SELECT slot FROM outbox_relay.old_slots);

    -- Version 1 kept two other facts in the place of a gap.
    INSERT INTO outbox_relay.slots
    SELECT slot, publication, message_prefix, has_roster, complete_from,
           CASE WHEN noticed_break ~ '^the slot (has deferred events|was prepared for a major upgrade)' THEN '' ELSE noticed_break END,
           substring(noticed_break FROM '^the slot was prepared for a major upgrade, with a row count of ([0-9]+)')::bigint, recorded_at
      FROM outbox_relay.old_slots;

    -- Release 0.1.0 moves a slot without recording. So a slot that was not armed starts from where it is, if that
    -- release was reading it or no other ever has. Any other slot that is ahead of its position stays a gap.
    PERFORM outbox_relay.reset_position(slot) FROM outbox_relay.slots;
    UPDATE outbox_relay.positions p
       SET settled_lsn = o.settled_lsn, commit_lsn = o.commit_lsn, commit_time = o.commit_time, needs_resend = o.needs_resend,
           settled_events = CASE WHEN starts_with(counted_in, format('%s %s ', table_oid, membership_oid)) THEN o.settled_events ELSE 0 END,
           counted_with = split_part(counted_in, ' ', 3), origin = o.origin, timeline = o.timeline,
           written_by = CASE WHEN is_original THEN p.written_by ELSE '' END
      FROM outbox_relay.old_positions o JOIN outbox_relay.old_slots USING (slot)
     WHERE p.slot = o.slot AND o.settled_lsn IS NOT NULL
       AND (armed OR o.settled_lsn >= p.settled_lsn::pg_lsn OR counted_in <> '' AND NOT was_held);

    INSERT INTO outbox_relay.roster
    SELECT slot, number, t.table_oid::bigint, t.table_name,
           (SELECT coalesce(jsonb_agg(jsonb_build_object('name', name, 'until', until) ORDER BY place), '[]')
              FROM unnest(former_names, renamed_at) WITH ORDINALITY former (name, until, place)),
           matched_by, may_be_dropped, id_prefix, has_uuids, joined_lsn, left_lsn, had_rows, t.membership_oid::bigint, stamp,
           CASE WHEN is_original AND starts_with(home, outbox_relay.origin() || '/') THEN outbox_relay.home() ELSE '' END
      FROM outbox_relay.old_tables t JOIN outbox_relay.old_slots USING (slot) WHERE has_roster
 UNION ALL
    SELECT slot, 0, table_oid::bigint, table_name, '[]', table_name, false, '', false, '0/0', NULL, false, membership_oid::bigint, '',
           CASE WHEN noticed_break ~ '^the slot was prepared' THEN '' ELSE outbox_relay.home() END -- its OIDs may be stale
      FROM outbox_relay.old_slots WHERE table_oid <> 0 AND NOT has_roster;

    -- The catalog as it is now is known to have hidden no row only if version 1 knew that. It says so in three ways.
    -- For any other slot an audit is due.
    WITH known AS MATERIALIZED (
        SELECT slot, publication FROM outbox_relay.old_slots s LEFT JOIN outbox_relay.old_positions o USING (slot) WHERE CASE
            WHEN has_roster THEN capture_stamp = (
                SELECT md5(concat(string_agg(version, ' ' ORDER BY version)))
                  FROM outbox_relay.table_versions(slot, publication), concat(number, ':', actual) version, generate_series(1, 2)
                 WHERE actual <> recorded)
            WHEN capture_stamp <> '' THEN capture_stamp = (
                WITH RECURSIVE c AS (SELECT oid, reltype, relnamespace, relpersistence FROM pg_class WHERE oid = table_oid),
                     pub AS (SELECT p.oid, puballtables, xmin FROM c, pg_publication p WHERE pubname = publication),
                     listed AS (SELECT r.oid FROM c, pub, pg_publication_rel r WHERE prpubid = pub.oid AND prrelid = c.oid),
                     line (member) AS (SELECT oid FROM c UNION SELECT inhparent FROM pg_inherits, line WHERE inhrelid = member)
                SELECT md5(concat(string_agg(version, ' ' ORDER BY version))) FROM (
                    SELECT relpersistence::text AS version FROM c
                    UNION ALL SELECT 't' || xmin FROM c, pg_type t WHERE publication = '' AND t.oid = reltype
                    UNION ALL SELECT 'n' || xmin FROM c, pg_namespace n WHERE publication = '' AND n.oid = relnamespace
                    UNION ALL SELECT 'p' || xmin FROM pub
                    UNION ALL SELECT 'l' || oid FROM listed
                    UNION ALL SELECT 'd' || xmin FROM pg_depend
                               WHERE EXISTS (SELECT FROM pub WHERE NOT puballtables) AND NOT EXISTS (SELECT FROM listed)
                                 AND (refclassid = 'pg_publication'::regclass AND refobjid = (SELECT oid FROM pub)
                                      OR classid = 'pg_class'::regclass AND objid = ANY (ARRAY(TABLE line)) AND objsubid = 0)) deciding)
            ELSE NOT EXISTS (SELECT FROM outbox_relay.table_versions(slot, publication) v, unnest(v.written_by) writer
                              WHERE age(writer) BETWEEN 0 AND age(s.written_by)) END)
    UPDATE outbox_relay.roster t SET catalog_version = actual FROM known, outbox_relay.table_versions(known.slot, publication) v
     WHERE t.slot = known.slot AND t.number = v.number;

    -- Failing here leaves the older relay its schema, so it can still deliver.
    SELECT min(table_name) INTO partitioned
      FROM outbox_relay.roster JOIN outbox_relay.slots USING (slot) JOIN pg_class c ON c.oid = table_oid::oid
     WHERE left_lsn IS NULL AND publication <> '' AND (relkind = 'p' OR relispartition) AND current_setting('server_version_num')::integer < 150000;
    IF partitioned IS NOT NULL THEN
        RAISE feature_not_supported USING MESSAGE = format('PostgreSQL 14 can leave out rows of table %s, which is partitioned', partitioned),
            HINT = 'upgrade PostgreSQL before you upgrade the relay';
    END IF;
    DROP TABLE outbox_relay.old_slots, outbox_relay.old_positions, outbox_relay.old_tables;
END
$$;

-- Version 1 kept no record of what was discarded, and a schema that is being mended may have lost it.
DO $$ BEGIN
    PERFORM outbox_relay.note_unaccounted(slot, greatest(settled_lsn::pg_lsn, commit_lsn::pg_lsn + 1)) FROM outbox_relay.positions
     WHERE NOT EXISTS (SELECT FROM outbox_relay.discarded_events);
END $$;

INSERT INTO outbox_relay.schema_version VALUES (1), (2) ON CONFLICT DO NOTHING;
DO $$ BEGIN PERFORM outbox_relay.set_privileges(); END $$;
