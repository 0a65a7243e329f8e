-- What the catalog says of the way from a table to its slot, and how publications are made to list it. What touches a
-- table or a publication runs with the caller's own rights.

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
    -- For add_table(), the table's owner may make the first note.
    IF NOT outbox_relay.caller_owns($3) OR EXISTS (SELECT FROM outbox_relay.roster t WHERE t.slot = $1 AND t.number = own AND t.guard IS NOT NULL) THEN
        PERFORM outbox_relay.require_relay();
    END IF;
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
