-- How a roster is written. What touches an outbox table or a publication runs with the caller's own rights.

CREATE OR REPLACE FUNCTION outbox_relay.home() RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.origin() || '/' || 'outbox_relay.roster'::regclass::oid
$$;

-- The rewrites of a table or its partitions that may have been SET UNLOGGED or SET LOGGED. Those make a new TOAST table
-- and put it in place in one transaction. TRUNCATE and VACUUM FULL keep the old one, pg_repack takes two transactions,
-- and other ALTERs change a column too, and rewrite every partition. Nor does a rewrite count if a publication forbade
-- it, or before an ATTACH.
CREATE OR REPLACE FUNCTION outbox_relay.unexplained_rewrites(root oid) RETURNS TABLE (version text, written_by xid)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE tree (part) AS (SELECT root UNION SELECT inhrelid FROM pg_inherits, tree WHERE inhparent = part),
         leaves AS (SELECT c.oid, relfilenode, reltoastrelid, made.xmin FROM pg_class c
                      JOIN pg_attribute made ON attrelid = reltoastrelid AND attnum = 1 WHERE c.oid = ANY (ARRAY(TABLE tree)))
    SELECT format(' [toast %s]', reltoastrelid), c.xmin
      FROM (SELECT *, count(*) OVER (PARTITION BY age(xmin)) AS together,
                   max(age(xmin)) OVER () AS oldest FROM leaves) c
     WHERE relfilenode <> c.oid
       AND c.xmin = ANY (ARRAY(SELECT xmin FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = reltoastrelid))
       AND true <> ALL (ARRAY(SELECT xmin = c.xmin AND (attnum < 0 OR age(c.xmin) = oldest)
                                     OR together > 1 AND age(c.xmin) = oldest AND age(xmin) BETWEEN 0 AND age(c.xmin)
                                FROM pg_attribute WHERE attrelid = c.oid))
       AND true <> ALL (ARRAY(SELECT age(xmin) NOT BETWEEN 0 AND age(c.xmin) FROM pg_publication_rel r
                               WHERE prrelid = c.oid AND to_jsonb(r) ->> 'prexcept' IS DISTINCT FROM 'true'
                           UNION ALL
                              SELECT age(xmin) BETWEEN 0 AND age(c.xmin) FROM pg_inherits WHERE inhrelid = c.oid AND c.oid <> root))
$$;

-- For each table that is there: a text that changes with the catalog rows which decide whether the slot carries its
-- inserts, and the transactions that wrote those rows and that may be replacing them. With wal2json, those rows hold
-- the table's name and its schema's. With pgoutput, they hold the publication's options and the table's place in it.
-- Unless a plain table is listed by name, that place depends on the publication's other entries, on whose partition
-- the table is, and on the schemas of all its ancestors. With either, it says whether the table has had an
-- heir, or may have been unlogged.
--
-- It sets no search path, so that a condition on `number` is planned together with it. Its callers have set one.
-- Planning it takes milliseconds, so those that are called for each table keep their plan.
CREATE OR REPLACE FUNCTION outbox_relay.table_versions(slot text, publication text)
RETURNS TABLE (number integer, recorded text, actual text, written_by xid[], replaced_by xid[]) LANGUAGE sql STABLE AS $$
    SELECT t.number, t.catalog_version,
           concat(c.relpersistence, plugin.version, CASE WHEN c.relhassubclass AND c.relkind = 'r' THEN ' heir ' || c.xmin END,
                  CASE WHEN c.relfilenode <> c.oid
                       THEN (SELECT string_agg(version, '' ORDER BY version) FROM outbox_relay.unexplained_rewrites(c.oid)) END),
           plugin.written_by || ARRAY(SELECT written_by FROM outbox_relay.unexplained_rewrites(c.oid)), plugin.replaced_by
      FROM outbox_relay.roster t JOIN pg_class c ON c.oid = t.table_oid::oid, LATERAL (
        SELECT concat(y.xmin, ' ', n.xmin) AS version, ARRAY[y.xmin, n.xmin] AS written_by, ARRAY[y.xmax, n.xmax] AS replaced_by
          FROM pg_type y, pg_namespace n WHERE y.oid = c.reltype AND n.oid = c.relnamespace AND $2 = ''
     UNION ALL
        SELECT concat(p.xmin, ' ', r.oid, others.version), ARRAY[p.xmin, r.xmin] || others.written_by,
               ARRAY[p.xmax, r.xmax] || others.replaced_by
          FROM (SELECT) one LEFT JOIN pg_publication p ON p.pubname = $2
          LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = c.oid,
               LATERAL (SELECT ' ' || md5(string_agg(xmin::text, ' ' ORDER BY xmin::text)) AS version, array_agg(xmin) AS written_by,
                               array_agg(xmax) FILTER (WHERE xmax <> '0') AS replaced_by
                          FROM pg_depend
                         WHERE (c.relispartition OR r.oid IS NULL AND NOT p.puballtables)
                           AND (refclassid = 'pg_publication'::regclass AND refobjid = p.oid
                                OR classid = 'pg_class'::regclass AND objsubid = 0 AND objid = ANY (ARRAY(
                                    WITH RECURSIVE line (member) AS (
                                        SELECT c.oid UNION SELECT inhparent FROM pg_inherits, line WHERE inhrelid = member)
                                    TABLE line)))) others
         WHERE $2 <> '') plugin
     WHERE t.slot = $1 AND t.left_lsn IS NULL
$$;

-- A table that is published as part of a schema, or of all tables, has no row of its own in the publication.
CREATE OR REPLACE FUNCTION outbox_relay.membership(publication text, member oid) RETURNS bigint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce((SELECT coalesce((SELECT oid FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = $2), p.oid)
                       FROM pg_publication p WHERE pubname = $1), 0)::bigint
$$;

-- Lists the table in the publication by name, unless that has all tables. A slot that exists could miss the rows of a
-- transaction that is writing meanwhile, so then there must be none.
CREATE OR REPLACE FUNCTION outbox_relay.publish_table(slot text, publication text, member regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1500ms' AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_publication p WHERE pubname = $2 AND NOT puballtables AND outbox_relay.membership($2, $3) = p.oid::bigint) THEN
        RETURN;
    END IF;
    IF EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1) THEN EXECUTE format('LOCK TABLE %s IN SHARE MODE', $3); END IF;
    EXECUTE format('ALTER PUBLICATION %I ADD TABLE %s', $2, $3);
END
$$;

-- Notes the guard's rows in the catalog, and from which LSN they are so. For as long as they stay the same, the guard
-- sends every insert into the table. That is of use only if the table has hidden none before.
CREATE OR REPLACE FUNCTION outbox_relay.note_guard(slot text, guard name, member oid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    own CONSTANT integer := (SELECT max(number) FROM outbox_relay.roster t WHERE t.slot = $1 AND table_oid = $3::bigint);
BEGIN
    PERFORM outbox_relay.require_relay();
    UPDATE outbox_relay.roster t SET guard = format('%s/%s %s', p.xmin, r.oid, pg_current_wal_insert_lsn())
      FROM pg_publication p, pg_publication_rel r, outbox_relay.table_versions($1, '') v
     WHERE pubname = $2 AND prpubid = p.oid AND prrelid = $3 AND t.slot = $1 AND t.number = own AND v.number = own
       AND actual = recorded;
END
$$;

-- Lists a table in the slot's guard: a publication that nobody subscribes to. PostgreSQL then refuses to make the table
-- unlogged. A table that cannot be listed now is left to unexplained_rewrites().
CREATE OR REPLACE FUNCTION outbox_relay.keep_logged(slot text, guard name, remark text, member regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = $2) THEN
        EXECUTE format('CREATE PUBLICATION %1$I WITH (publish = insert); COMMENT ON PUBLICATION %1$I IS %2$L', $2, $3);
        IF (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN
            EXECUTE format('ALTER PUBLICATION %I OWNER TO %s', $2, (SELECT relowner::regrole FROM pg_class WHERE oid = 'outbox_relay.slots'::regclass));
        END IF;
    END IF;
    IF (SELECT obj_description(oid, 'pg_publication') = $3 FROM pg_publication WHERE pubname = $2) THEN
        EXECUTE format('ALTER PUBLICATION %I ADD TABLE ONLY %s', $2, $4);
        PERFORM outbox_relay.note_guard($1, $2, $4);
    END IF;
EXCEPTION WHEN insufficient_privilege OR lock_not_available THEN
END
$$;

-- Begins a change of a roster, and gives the LSN from which it holds. Until the commit, the first lock keeps writers
-- off the table, so no row of it commits in between. The second keeps relays from reading the roster. The message makes
-- those that have read it do so again, before they pass this transaction.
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
CREATE OR REPLACE FUNCTION outbox_relay.enter_table(
    slot text, member oid, matched_by text, may_be_dropped boolean, id_column name, joined pg_lsn, restored_up_to text
) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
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
    PERFORM outbox_relay.require_relay();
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

-- Adds a table to a slot that is in use. See enter_table() for the result.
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
    RAISE WARNING 'table % took rows before it joined the slot, and those are not in the stream', member::regclass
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
