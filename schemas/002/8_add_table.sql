-- What an application calls in the transaction that creates a tenant's table. See docs/tables.md.

-- The table's column for a role. Each of `columns` has the role's `names`, the `types` that it cannot have, and whether it
-- `is_required`.
CREATE OR REPLACE FUNCTION outbox_relay.column_for(member regclass, columns jsonb, role text) RETURNS SETOF pg_attribute
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT a.* FROM pg_attribute a JOIN jsonb_array_elements_text($2 -> $3 -> 'names') WITH ORDINALITY names (name, rank)
                 ON name = lower(replace(attname, '_', '')) WHERE attrelid = $1 AND attnum > 0 ORDER BY rank LIMIT 1
$$;

-- Why the slot's relay would stop at a table, or null.
CREATE OR REPLACE FUNCTION outbox_relay.misfit(slot text, member regclass, matched_by text, columns jsonb) RETURNS text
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
        ELSE coalesce(
            (SELECT format('lacks column %I, which all the other tables of %s have', attname, $3)
               FROM alike JOIN pg_attribute ON attrelid = alike.oid
              WHERE attnum > 0 AND NOT attisdropped AND attname NOT IN (SELECT attname FROM pg_attribute WHERE attrelid = $2)
              GROUP BY attname HAVING count(*) = (SELECT count(*) FROM alike) ORDER BY attname LIMIT 1),
            (SELECT CASE WHEN attname IS NULL THEN format('has no column for the %s', role)
                         ELSE format('would have column %I as the %s, which cannot be of type %s', attname, role, atttypid::regtype) END
               FROM jsonb_each($4) rules (role, rule) LEFT JOIN outbox_relay.column_for($2, $4, role) ON true LEFT JOIN pg_type y ON y.oid = atttypid
              WHERE attname IS NULL AND (rule -> 'is_required')::boolean
                 OR rule -> 'types' @> to_jsonb(coalesce(nullif(typbasetype, 0), y.oid)::bigint) LIMIT 1)) END
      FROM pg_class c, outbox_relay.slots s WHERE c.oid = $2 AND s.slot = $1
$$;

-- The same for its clean-up.
CREATE OR REPLACE FUNCTION outbox_relay.uncleanable(member regclass, columns jsonb, cleaner jsonb) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN NOT EXISTS (SELECT FROM pg_index, outbox_relay.column_for($1, $2, 'id')
                          WHERE indrelid = $1 AND indisunique AND indpred IS NULL AND attnum = ANY (indkey))
            THEN 'needs a unique index with its id column, for clean-up'
        WHEN 'UPDATE' = ANY (privileges) AND NOT EXISTS (SELECT FROM outbox_relay.column_for($1, $2, 'dispatched_at')
                                                           JOIN pg_type y ON y.oid = atttypid WHERE typcategory IN ('B', 'D'))
            THEN 'needs a timestamp or boolean column for the dispatched_at, for clean-up'
        WHEN NOT has_schema_privilege(r.oid, relnamespace, 'USAGE')
          OR EXISTS (SELECT FROM unnest(privileges) privilege WHERE NOT has_table_privilege(r.oid, $1, privilege))
            THEN format('cannot be cleaned up before GRANT USAGE ON SCHEMA %1$s TO %2$I; GRANT %3$s ON %4$s TO %2$I',
                        relnamespace::regnamespace, rolname, array_to_string(privileges, ', '), $1)
        WHEN relrowsecurity AND NOT rolsuper AND NOT rolbypassrls AND (relforcerowsecurity OR NOT pg_has_role(r.oid, relowner, 'USAGE'))
            THEN format('cannot be cleaned up before ALTER ROLE %I BYPASSRLS', rolname) END
      FROM pg_class c, pg_roles r, (SELECT ARRAY(SELECT jsonb_array_elements_text($3 -> 'privileges'))) needs (privileges)
     WHERE c.oid = $1 AND rolname = $3 ->> 'role'
$$;

-- Adds an empty table that one of the slot's wildcards matches, as the next init would. It reads no row of the table,
-- since that could run the caller's code with the rights of this function's owner.
CREATE OR REPLACE FUNCTION outbox_relay.add_table(slot text, member regclass) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    live CONSTANT outbox_relay.slots := (SELECT s FROM outbox_relay.slots s WHERE s.slot = $1);
    wildcard text;
    columns jsonb;
    joined pg_lsn;
    objection text;
    has_rows boolean;
BEGIN
    IF slot IS NULL OR member IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'add_table was given null', HINT = 'Give it the name of the slot, and the table.';
    END IF;
    IF live.slot IS NULL THEN
        RAISE undefined_object USING MESSAGE = format('this database has no relay slot %s', $1), HINT = 'Correct the name, or run outbox-relay init.';
    END IF;
    IF NOT outbox_relay.caller_owns(member) OR NOT has_database_privilege(outbox_relay.caller(), current_database(), 'CREATE')
       AND NOT EXISTS (SELECT FROM outbox_relay.roster t WHERE t.slot = $1 AND left_lsn IS NULL AND outbox_relay.caller_owns(table_oid::oid)) THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied: role %I may not add table %s to slot %s', outbox_relay.caller(), member, $1),
            HINT = 'It has to own the table, and either own another of the slot''s tables or have CREATE on the database.';
    END IF;
    IF EXISTS (SELECT FROM outbox_relay.roster t WHERE t.slot = $1 AND table_oid = member::oid::bigint AND left_lsn IS NULL) THEN RETURN; END IF;

    SELECT (array_agg(rule ->> 'table' ORDER BY place))[1], (array_agg(rule -> 'columns' ORDER BY (rule ->> 'section')::integer))[1]
      INTO wildcard, columns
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
        objection := coalesce(outbox_relay.misfit($1, member, wildcard, columns), outbox_relay.uncleanable(member, columns, live.cleaner));
        IF objection IS NOT NULL THEN
            RAISE invalid_table_definition USING MESSAGE = format('table %s %s', member, objection),
                HINT = 'Correct that before the call, or add the table with outbox-relay init.';
        END IF;
        PERFORM outbox_relay.publish_table($1, live.publication, member);
        has_rows := outbox_relay.write_table($1, member, wildcard, true, (SELECT attname FROM outbox_relay.column_for(member, columns, 'id')), joined, NULL);
    EXCEPTION WHEN unique_violation THEN -- the transaction's snapshot is older than its turn
        RAISE serialization_failure USING MESSAGE = format('another table has joined slot %s meanwhile', $1), HINT = 'Repeat the transaction.';
    WHEN insufficient_privilege THEN
        RAISE insufficient_privilege USING MESSAGE = format('role %I cannot add table %s for you: %s', current_user, member, SQLERRM),
            HINT = format('That role has to own the slot''s publication, and be a member of %I.', outbox_relay.caller());
    END;
    IF has_rows THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('table %s has taken rows, and those would not be sent', member),
            HINT = 'Call add_table before the first insert, or use outbox-relay init and backfill.';
    END IF;
    -- The guard, as init names and marks it.
    PERFORM outbox_relay.keep_logged($1, left($1, 56) || '_logged', 'made by outbox-relay init', c.oid) FROM pg_class c
     WHERE relkind = 'r' AND (c.oid = member AND live.publication = '' OR c.oid IN (SELECT relid FROM pg_partition_tree(member)));
END
$$;
