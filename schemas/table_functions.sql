-- What `init` and its printed script do with outbox_relay.tables. All of it runs with the caller's own rights.
GRANT SELECT ON outbox_relay.tables TO PUBLIC;

CREATE OR REPLACE FUNCTION outbox_relay.home() RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox_relay.origin() || '/' || 'outbox_relay.tables'::regclass::oid
$$;

-- For each table that is there: a text that changes with the catalog rows which decide whether the stream carries its
-- inserts, and the transactions that may be replacing those rows. The publication is empty for wal2json.
CREATE OR REPLACE FUNCTION outbox_relay.table_stamps(slot text, publication text)
RETURNS TABLE (number integer, recorded text, actual text, replaced_by xid[]) LANGUAGE sql STABLE AS $$
    SELECT t.number, t.stamp, c.relpersistence::text || y.xmin || ' ' || n.xmin, ARRAY[y.xmax, n.xmax]
      FROM outbox_relay.tables t JOIN pg_catalog.pg_class c ON c.oid = t.table_oid
      JOIN pg_catalog.pg_type y ON y.oid = c.reltype JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
     WHERE t.slot = $1 AND t.left_lsn IS NULL AND $2 = ''
 UNION ALL
    SELECT t.number, t.stamp, pg_catalog.concat(c.relpersistence, p.xmin, ' ', r.oid,
           -- PostgreSQL 14 can overlook a new partition. See refresh_streams(). One with a column that is as it was made
           -- has never been attached.
           CASE WHEN c.relkind = 'p' AND pg_catalog.current_setting('server_version_num')::integer < 150000 THEN (
               WITH RECURSIVE tree (member, version) AS (
                   SELECT c.oid, '' UNION SELECT inhrelid, ' ' || xmin FROM pg_catalog.pg_inherits, tree WHERE inhparent = member)
               SELECT pg_catalog.md5(pg_catalog.string_agg(version, '' ORDER BY member)) FROM tree
                WHERE member = c.oid OR NOT EXISTS (
                    SELECT FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_attribute ctid USING (attrelid) WHERE attrelid = member
                       AND a.attnum > 0 AND ctid.attname = 'ctid' AND a.xmin = ctid.xmin AND a.cmin = ctid.cmin)) END),
           ARRAY[p.xmax, r.xmax]
      FROM outbox_relay.tables t JOIN pg_catalog.pg_class c ON c.oid = t.table_oid
      LEFT JOIN pg_catalog.pg_publication p ON p.pubname = $2
      LEFT JOIN pg_catalog.pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = t.table_oid
     WHERE t.slot = $1 AND t.left_lsn IS NULL AND $2 <> ''
$$;

-- Lists the table in the publication by name, unless that has all tables, and gives its membership.
CREATE OR REPLACE FUNCTION outbox_relay.publish_table(publication text, member oid) RETURNS oid
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pub pg_publication;
BEGIN
    IF publication = '' THEN RETURN 0; END IF;
    SELECT * INTO STRICT pub FROM pg_publication WHERE pubname = publication;
    IF pub.puballtables THEN RETURN pub.oid; END IF;
    IF NOT EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = pub.oid AND prrelid = member) THEN
        EXECUTE format('ALTER PUBLICATION %I ADD TABLE %s', publication, member::regclass);
    END IF;
    RETURN (SELECT oid FROM pg_publication_rel WHERE prpubid = pub.oid AND prrelid = member);
END
$$;

-- Begins a change of a slot's tables, and gives the LSN from which it holds. Until the commit, the first lock keeps
-- writers off the table, so no row of it commits in between. The second keeps relays from reading the list. The message
-- makes those that have read it do so again, before they pass this transaction.
CREATE OR REPLACE FUNCTION outbox_relay.change_tables(slot text, member regclass) RETURNS pg_lsn
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1500ms' AS $$
BEGIN
    IF member IS NOT NULL THEN EXECUTE format('LOCK TABLE %s IN SHARE MODE', member); END IF;
    PERFORM pg_advisory_xact_lock(hashtext('outbox_relay tables'), hashtext(slot));
    RETURN pg_logical_emit_message(true, 'outbox_relay', 'tables of slot ' || slot);
END
$$;

-- True if the table may have taken rows before, and NULL if it has joined already.
CREATE OR REPLACE FUNCTION outbox_relay.add_table(
    slot text, member oid, matched_by text, may_be_dropped boolean, has_uuids boolean
) RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    publication CONSTANT text := (SELECT s.publication FROM outbox_relay.slots s WHERE s.slot = $1);
    full_name CONSTANT text := member::regclass;
    added CONSTANT integer := (SELECT coalesce(max(t.number), 0) + 1 FROM outbox_relay.tables t WHERE t.slot = $1);
    prefix text := full_name || ':';
    earlier outbox_relay.tables;
    joined pg_lsn;
    has_rows boolean;
BEGIN
    UPDATE outbox_relay.tables t SET matched_by = $3, may_be_dropped = $4
     WHERE t.slot = $1 AND t.table_oid = member AND t.left_lsn IS NULL;
    IF FOUND THEN RETURN NULL; END IF;

    joined := outbox_relay.change_tables($1, member);
    -- A table that comes back keeps its ids, unless they were numbered together with logical messages. A new one with
    -- an old one's name counts from 1 again.
    SELECT t.* INTO earlier FROM outbox_relay.tables t JOIN outbox_relay.slots s ON s.slot = t.slot
     WHERE t.slot = $1 AND t.table_oid = member AND t.table_name = full_name AND (t.number > 0 OR s.message_prefix = '')
     ORDER BY t.number DESC LIMIT 1;
    IF FOUND THEN
        prefix := earlier.id_prefix;
        has_uuids := earlier.has_uuids;
    ELSIF EXISTS (SELECT FROM outbox_relay.tables t WHERE t.slot = $1 AND t.id_prefix = prefix) THEN
        prefix := format('%s#%s:', full_name, added);
    END IF;
    has_rows := EXISTS (SELECT FROM (SELECT member UNION SELECT relid FROM pg_partition_tree(member)) part (oid)
                         WHERE pg_relation_size(part.oid) > 0 OR pg_stat_get_tuples_inserted(part.oid) > 0);
    INSERT INTO outbox_relay.tables
    VALUES ($1, added, member, full_name, '{}', '{}', $3, $4, prefix, $5, joined, NULL, has_rows,
            outbox_relay.publish_table(publication, member), '', outbox_relay.home());
    -- A publication that had the table already is unchanged, so a stream may still overlook one of its partitions.
    IF publication <> '' AND current_setting('server_version_num')::integer < 150000
       AND EXISTS (SELECT FROM pg_partition_tree(member)) THEN
        PERFORM outbox_relay.refresh_streams();
    END IF;
    UPDATE outbox_relay.tables t
       SET stamp = (SELECT actual FROM outbox_relay.table_stamps($1, publication) s WHERE s.number = added)
     WHERE t.slot = $1 AND t.number = added;
    RETURN has_rows;
END
$$;

-- Takes a slot from one table to several. Release 0.1.0 would pass over the other tables' rows, so the slot's record
-- now names a table that it cannot be given. The first table has no stamp yet, so the next relay audits it.
CREATE OR REPLACE PROCEDURE outbox_relay.serve_several(slot text, marker text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    was outbox_relay.slots;
BEGIN
    IF EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1 AND active) THEN
        RAISE object_in_use USING MESSAGE = format('slot %s goes from one table to several only while no relay holds it', $1);
    END IF;
    SELECT * INTO STRICT was FROM outbox_relay.slots s WHERE s.slot = $1 FOR UPDATE;
    DELETE FROM outbox_relay.tables t WHERE t.slot = $1;
    UPDATE outbox_relay.slots s SET table_name = marker, table_oid = greatest(s.table_oid, 1), name_stamp = ''
     WHERE s.slot = $1;
    IF was.table_oid = 0 THEN RETURN; END IF;

    -- A table that was published with its schema had the publication's own OID for its membership.
    IF EXISTS (SELECT FROM pg_publication WHERE oid = was.membership_oid AND pubname = was.publication)
       AND EXISTS (SELECT FROM pg_class WHERE oid = was.table_oid) THEN
        was.membership_oid := outbox_relay.publish_table(was.publication, was.table_oid);
    END IF;
    INSERT INTO outbox_relay.tables
    VALUES ($1, 0, was.table_oid, was.table_name, '{}', '{}', was.table_name, false, '', false, '0/0', NULL, false,
            was.membership_oid, '', outbox_relay.home());
END
$$;

-- Release 0.1.0 refuses such a slot. But it may first note as a gap that the table in the record does not exist, and it
-- advises the very command that would make it a slot for one table again.
CREATE OR REPLACE FUNCTION outbox_relay.keep_several() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NEW.table_name <> OLD.table_name THEN
        RAISE feature_not_supported USING
            MESSAGE = format('slot %s serves several tables, so only release 0.2.0 or later can work on it', OLD.slot);
    END IF;
    IF strpos(NEW.noticed_break, OLD.table_name) > 0 THEN RETURN NULL; END IF;
    RETURN NEW;
END
$$;
CREATE OR REPLACE TRIGGER keep_several BEFORE UPDATE ON outbox_relay.slots FOR EACH ROW
    WHEN (starts_with(OLD.table_name, 'outbox_relay."several tables')) EXECUTE FUNCTION outbox_relay.keep_several();
