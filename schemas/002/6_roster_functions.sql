-- How a roster is written. What touches an outbox table or a publication runs with the caller's own rights.

CREATE OR REPLACE FUNCTION outbox_relay.home() RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.origin() || '/' || 'outbox_relay.roster'::regclass::oid
$$;

-- Begins a change of a roster, and gives the LSN from which it holds. Until the commit, the first lock keeps writers
-- off the table, so no row of it commits in between. With the second, changes take turns. The message makes relays
-- read the roster again, before they pass this transaction.
CREATE OR REPLACE FUNCTION outbox_relay.change_roster(slot text, member regclass) RETURNS pg_lsn
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1500ms' AS $$
BEGIN
    IF member IS NOT NULL THEN EXECUTE format('LOCK TABLE %s IN SHARE MODE', member); END IF;
    PERFORM pg_advisory_xact_lock(hashtext('outbox_relay tables'), hashtext(slot));
    PERFORM pg_logical_emit_message(true, 'outbox_relay', 'tables of slot ' || slot);
    RETURN pg_current_wal_insert_lsn(); -- on Aurora, the message's own position cannot be compared with the stream's
END
$$;

-- Relays that share a table by row filters each number their own rows of a transaction from 0.
CREATE OR REPLACE FUNCTION outbox_relay.filter_prefix(slot text, publication text, member oid) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat(min($1 || ':')) FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
     WHERE pubname = $2 AND prrelid = $3 AND to_jsonb(r) ->> 'prqual' IS NOT NULL
$$;

-- The highest id among the rows that came from a dump, or null. A restore makes the table, then its sequence, then loads
-- the rows with one statement, and then makes the keys. A migration makes the sequence first, and the keys at once.
CREATE OR REPLACE FUNCTION outbox_relay.last_restored_id(member regclass, id_column name) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    made CONSTANT xid := (SELECT xmin FROM pg_attribute WHERE attrelid = member AND attnum = -1);
    first_key record;
    highest text;
BEGIN
    SELECT a.xmin, a.cmin::text::bigint AS command, k.oid < conindid AS was_rebuilt INTO first_key
      FROM pg_constraint k JOIN pg_attribute a ON attrelid = conindid AND attnum = 1
     WHERE conrelid = member AND contype IN ('p', 'u') ORDER BY k.oid LIMIT 1;
    IF NOT FOUND OR first_key.was_rebuilt OR id_column IS NULL
       OR EXISTS (SELECT FROM pg_depend JOIN pg_sequence ON seqrelid = objid
                   WHERE (classid, refclassid, refobjid) = ('pg_class'::regclass, 'pg_class'::regclass, member) AND objid < member::oid)
       OR made <> (SELECT a.xmin FROM pg_class c JOIN pg_attribute a ON attrelid = reltoastrelid WHERE c.oid = member AND attnum = 1) THEN
        RETURN NULL;
    END IF;
    EXECUTE format($query$
        SELECT substr(max(to_char(octet_length(%1$I::text), 'FM0000000000') || %1$I::text COLLATE "C"), 11) FROM %2$s
         WHERE age(xmin) BETWEEN age($2) AND age($1) AND (xmin <> $2 OR cmin::text::bigint < $3)
        HAVING count(DISTINCT concat_ws(' ', tableoid, xmin, cmin)) = count(DISTINCT tableoid)$query$, id_column, member)
       INTO highest USING made, first_key.xmin, first_key.command;
    RETURN highest;
END
$$;

-- Writes a table's row, or if it has one, notes what matches it now. True if it is new and may have taken rows before.
CREATE OR REPLACE FUNCTION outbox_relay.write_table(
    slot text, member oid, matched_by text, may_be_dropped boolean, id_column name, joined pg_lsn, restored_up_to text
) RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    live CONSTANT outbox_relay.slots := (SELECT s FROM outbox_relay.slots s WHERE s.slot = $1);
    full_name CONSTANT text := member::regclass;
    added integer := (SELECT coalesce(max(t.number), 0) + 1 FROM outbox_relay.roster t WHERE t.slot = $1);
    prefix text := full_name || ':';
    has_uuids boolean := EXISTS (SELECT FROM pg_attribute JOIN pg_type y ON y.oid = atttypid
                                  WHERE attrelid = member AND attname = id_column AND 'uuid'::regtype IN (y.oid, typbasetype));
    earlier outbox_relay.roster;
    has_rows boolean;
BEGIN
    UPDATE outbox_relay.roster t SET matched_by = $3, may_be_dropped = $4
     WHERE t.slot = $1 AND t.table_oid = member::bigint AND t.left_lsn IS NULL;
    IF FOUND THEN RETURN false; END IF;

    -- A table that comes back keeps its ids, unless they were numbered together with logical messages. A new one with
    -- an old one's name counts from 1 again, so it needs a new prefix, but not for the rows that are the old one's.
    SELECT * INTO earlier FROM outbox_relay.roster t
     WHERE t.slot = $1 AND t.table_oid = member::bigint AND t.table_name = full_name AND (t.number > 0 OR live.message_prefix = '')
     ORDER BY t.number DESC LIMIT 1;
    IF NOT live.names_tables THEN
        added := 0;
        prefix := '';
        earlier := NULL;
    ELSIF FOUND THEN
        prefix := earlier.id_prefix;
        has_uuids := earlier.has_uuids;
    ELSIF EXISTS (SELECT FROM outbox_relay.roster t WHERE t.slot = $1 AND t.id_prefix = prefix) THEN
        prefix := format('%s#%s:', full_name, added);
    END IF;
    IF earlier.number IS NULL THEN
        IF id_column IS NULL AND live.source_id <> '' THEN
            earlier.position_prefix := outbox_relay.filter_prefix($1, live.publication, member);
        END IF;
        -- The dump may be of any earlier table of that name, so only rows that they all had can be told.
        WITH namesakes AS (SELECT * FROM outbox_relay.roster t WHERE t.slot = $1 AND t.table_name = full_name AND $7 IS NOT NULL),
             first AS (SELECT * FROM namesakes ORDER BY number LIMIT 1),
             limits (up_to) AS (SELECT $7 UNION ALL SELECT n.restored_up_to FROM namesakes n, first WHERE n.id_prefix <> first.id_prefix)
        SELECT first.number, up_to INTO earlier.restored_from, earlier.restored_up_to FROM first, limits
         WHERE NOT EXISTS (SELECT FROM limits WHERE up_to IS NULL) ORDER BY octet_length(up_to), up_to COLLATE "C" LIMIT 1;
    END IF;
    has_rows := added > 0 AND EXISTS (
        WITH RECURSIVE tree (part) AS (SELECT member UNION SELECT inhrelid FROM pg_inherits, tree WHERE inhparent = part)
        SELECT FROM tree WHERE pg_relation_size(part) > 0 OR pg_stat_get_tuples_inserted(part) > 0);
    INSERT INTO outbox_relay.roster
    VALUES ($1, added, member::bigint, full_name, '[]', $3, $4, prefix, has_uuids, $6, NULL, has_rows,
            outbox_relay.membership(live.publication, member), '', outbox_relay.home(), earlier.position_prefix,
            earlier.restored_from, earlier.restored_up_to);

    -- In a slot that someone else has made, the table's rows so far need an audit if the catalog is younger than they are.
    UPDATE outbox_relay.roster t SET catalog_version = actual FROM outbox_relay.table_versions($1, live.publication) v
     WHERE t.slot = $1 AND t.number = added AND v.number = added
       AND (joined > '0/0' OR current_setting('outbox_relay.new_slot', true) = $1
            OR NOT EXISTS (SELECT FROM pg_replication_slots, unnest(written_by) writer
                            WHERE slot_name = $1 AND age(writer) BETWEEN 0 AND age(catalog_xmin)));
    RETURN has_rows;
END
$$;

-- The same for a role that may replicate.
CREATE OR REPLACE FUNCTION outbox_relay.enter_table(
    slot text, member oid, matched_by text, may_be_dropped boolean, id_column name, joined pg_lsn, restored_up_to text
) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox_relay.require_relay();
    RETURN outbox_relay.write_table($1, $2, $3, $4, $5, $6, $7);
END
$$;

-- Adds a table to a slot that is in use. See write_table() for the result.
CREATE OR REPLACE FUNCTION outbox_relay.join_table(slot text, member oid, matched_by text, may_be_dropped boolean, id_column name)
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    joined pg_lsn;
    restored_up_to text;
BEGIN
    IF NOT EXISTS (SELECT FROM outbox_relay.roster t WHERE t.slot = $1 AND table_oid = member::bigint AND left_lsn IS NULL) THEN
        joined := outbox_relay.change_roster($1, member);
        PERFORM outbox_relay.publish_table($1, publication, member) FROM outbox_relay.slots s WHERE s.slot = $1;
        IF EXISTS (SELECT FROM outbox_relay.roster t WHERE t.slot = $1 AND table_name = member::regclass::text) THEN
            restored_up_to := outbox_relay.last_restored_id(member, id_column);
        END IF;
    END IF;
    IF NOT outbox_relay.enter_table($1, $2, $3, $4, $5, joined, restored_up_to) THEN RETURN false; END IF;
    RAISE WARNING 'table % took rows before it joined the slot, and those are not sent', member::regclass
        USING HINT = 'Send them with outbox-relay backfill --table NAME --all.';
    RETURN true;
END
$$;

-- The LSNs that these two take come from change_roster().
CREATE OR REPLACE FUNCTION outbox_relay.leave_table(slot text, number integer, left_lsn pg_lsn) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.require_relay();
    UPDATE outbox_relay.roster t SET left_lsn = $3 WHERE t.slot = $1 AND t.number = $2;
$$;

CREATE OR REPLACE FUNCTION outbox_relay.rename_table(slot text, number integer, new_name text, since pg_lsn) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.require_relay();
    UPDATE outbox_relay.roster t SET former_names = former_names || jsonb_build_object('name', table_name, 'until', $4), table_name = $3
     WHERE t.slot = $1 AND t.number = $2;
$$;

-- For a slot whose only table gives way to another, which takes its number and so its place among the ids.
CREATE OR REPLACE FUNCTION outbox_relay.clear_roster(slot text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.require_relay();
    DELETE FROM outbox_relay.roster t USING outbox_relay.slots s WHERE t.slot = $1 AND s.slot = $1 AND NOT names_tables;
$$;

-- A roster as it applies in this database. In a restored dump a table is found by its name, and was there all along.
CREATE OR REPLACE FUNCTION outbox_relay.local_roster(slot text) RETURNS SETOF outbox_relay.roster
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM outbox_relay.roster t WHERE t.slot = $1 AND home = (SELECT outbox_relay.home())
 UNION ALL
    SELECT t.slot, number, coalesce(c.oid::bigint, 0), table_name,
           (SELECT coalesce(jsonb_agg(name || '{"until": "0/0"}'), '[]') FROM jsonb_array_elements(former_names) name),
           matched_by, may_be_dropped, id_prefix, has_uuids, '0/0', CASE WHEN left_lsn IS NOT NULL THEN '0/0' END, had_rows,
           membership_oid, catalog_version, outbox_relay.home(), position_prefix, restored_from, restored_up_to, NULL
      FROM outbox_relay.roster t LEFT JOIN pg_namespace n ON nspname = (parse_ident(table_name))[1]::name
      LEFT JOIN pg_class c ON relnamespace = n.oid AND relname = (parse_ident(table_name))[2]::name
     WHERE t.slot = $1 AND home <> (SELECT outbox_relay.home())
$$;

-- Records a slot's tables as they are now, in this publication. Their ids stay as they were, unless a new row filter
-- shifts them anyway.
CREATE OR REPLACE FUNCTION outbox_relay.renew_roster(slot text, publication text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.require_relay();
    UPDATE outbox_relay.roster t
       SET (table_oid, former_names, joined_lsn, left_lsn, home, membership_oid) =
           (l.table_oid, l.former_names, l.joined_lsn, l.left_lsn, l.home, outbox_relay.membership($2, l.table_oid::oid))
      FROM outbox_relay.local_roster($1) l WHERE t.slot = $1 AND t.number = l.number;
    UPDATE outbox_relay.roster t
       SET catalog_version = actual,
           position_prefix = CASE position_prefix WHEN '' THEN outbox_relay.filter_prefix($1, $2, table_oid::oid) ELSE position_prefix END
      FROM outbox_relay.table_versions($1, $2) v
     WHERE t.slot = $1 AND t.number = v.number;
$$;
