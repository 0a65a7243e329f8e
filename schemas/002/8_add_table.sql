-- What an application calls in the transaction that creates a tenant's table. See docs/tables.md.

-- Why a table cannot join without the tests that only init can make, or null. Its relay would stop at such a table.
CREATE OR REPLACE FUNCTION outbox_relay.misfit(slot text, member regclass, matched_by text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH alike AS (SELECT c.oid FROM outbox_relay.roster t JOIN pg_class c ON c.oid = table_oid::oid
                    WHERE t.slot = $1 AND t.matched_by = $3 AND left_lsn IS NULL)
    SELECT CASE
        WHEN relkind NOT IN ('r', 'p') OR relispartition OR relkind = 'r' AND relhassubclass THEN 'is neither a plain nor a partitioned table'
        WHEN relpersistence <> 'p' OR EXISTS (SELECT FROM pg_partition_tree($2) JOIN pg_class p ON p.oid = relid
                                               WHERE p.relpersistence <> 'p' OR p.relkind = 'f') THEN 'is not logged'
        WHEN relkind = 'p' AND NOT EXISTS (SELECT FROM pg_publication WHERE pubname = publication AND pubviaroot
                                              AND current_setting('server_version_num')::integer >= 150000)
            THEN 'is partitioned, which needs pgoutput and PostgreSQL 15'
        ELSE (SELECT format('lacks column %I, which all the other tables of %s have', attname, $3)
                FROM alike JOIN pg_attribute ON attrelid = alike.oid
               WHERE attnum > 0 AND NOT attisdropped AND attname NOT IN (SELECT attname FROM pg_attribute WHERE attrelid = $2)
               GROUP BY attname HAVING count(*) = (SELECT count(*) FROM alike) ORDER BY attname LIMIT 1) END
      FROM pg_class c, outbox_relay.slots s WHERE c.oid = $2 AND s.slot = $1
$$;

-- Adds an empty table that one of the slot's wildcards matches, as the next init would. It reads no row of the table,
-- since that could run the caller's code with the rights of this function's owner.
CREATE OR REPLACE FUNCTION outbox_relay.add_table(slot text, member regclass) RETURNS void
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    live CONSTANT outbox_relay.slots := (SELECT s FROM outbox_relay.slots s WHERE s.slot = $1);
    wildcard text;
    id_names jsonb;
    joined pg_lsn;
    objection text;
BEGIN
    IF live.slot IS NULL THEN
        RAISE undefined_object USING MESSAGE = format('this database has no relay slot %s', $1), HINT = 'Correct the name, or run outbox-relay init.';
    END IF;
    IF NOT outbox_relay.caller_owns(member) OR NOT has_database_privilege(outbox_relay.caller(), current_database(), 'CREATE')
       AND NOT EXISTS (SELECT FROM outbox_relay.roster t WHERE t.slot = $1 AND left_lsn IS NULL AND outbox_relay.caller_owns(table_oid::oid)) THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied: role %I may not add table %s to slot %s', outbox_relay.caller(), member, $1),
            HINT = 'It has to own the table, and either own another of the slot''s tables or have CREATE on the database.';
    END IF;
    IF EXISTS (SELECT FROM outbox_relay.roster t WHERE t.slot = $1 AND table_oid = member::oid::bigint AND left_lsn IS NULL) THEN RETURN; END IF;

    SELECT (array_agg(rule ->> 'table' ORDER BY place))[1], (array_agg(rule -> 'id_names' ORDER BY (rule ->> 'section')::integer))[1]
      INTO wildcard, id_names
      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, jsonb_array_elements(live.wildcards) WITH ORDINALITY rules (rule, place)
     WHERE c.oid = member AND relname LIKE rule ->> 'name' AND nspname LIKE ANY (ARRAY(SELECT jsonb_array_elements_text(rule -> 'schemas')))
       AND nspname <> 'outbox_relay' AND c.oid >= 16384;
    IF wildcard IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('no wildcard of slot %s matches table %s', $1, member),
            HINT = 'Give the relay a --table such as ''tenant_*.outbox'', and run outbox-relay init with it.';
    END IF;

    -- Sign-ups take turns, for longer than change_roster() would wait.
    PERFORM pg_advisory_xact_lock(hashtext('outbox_relay tables'), hashtext($1));
    BEGIN
        joined := outbox_relay.change_roster($1, member);
        objection := outbox_relay.misfit($1, member, wildcard);
        IF objection IS NOT NULL THEN
            RAISE invalid_table_definition USING MESSAGE = format('table %s %s', member, objection),
                HINT = 'Correct the table, or add it with outbox-relay init.';
        END IF;
        PERFORM outbox_relay.publish_table($1, live.publication, member);
    EXCEPTION WHEN insufficient_privilege THEN
        RAISE insufficient_privilege USING MESSAGE = format('role %I cannot add table %s for you: %s', current_user, member, SQLERRM),
            HINT = format('That role has to own the slot''s publication, and be a member of %I.', outbox_relay.caller());
    END;
    IF outbox_relay.write_table($1, member, wildcard, true,
           (SELECT attname FROM pg_attribute JOIN jsonb_array_elements_text(id_names) WITH ORDINALITY names (name, rank)
                             ON name = lower(replace(attname, '_', '')) WHERE attrelid = member ORDER BY rank LIMIT 1), joined, NULL) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('table %s has taken rows, and those would not be sent', member),
            HINT = 'Call add_table before the first insert, or use outbox-relay init and backfill.';
    END IF;
    -- The guard, as init names and marks it.
    PERFORM outbox_relay.keep_logged($1, left($1, 56) || '_logged', 'made by outbox-relay init', c.oid) FROM pg_class c
     WHERE relkind = 'r' AND (c.oid = member AND live.publication = '' OR c.oid IN (SELECT relid FROM pg_partition_tree(member)));
END
$$;
