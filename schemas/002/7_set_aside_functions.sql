-- How the lines of set_aside_events are kept, whoever adds or deletes an entry.
--
-- A key is given as a range, and a later entry by comparing rows, so that only the index for that key can serve.

-- Keeps one session from removing an entry just as another makes an entry wait for it.
CREATE OR REPLACE FUNCTION outbox_relay.lock_lines(slot text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_advisory_xact_lock(hashtext('outbox_relay set aside'), hashtext($1))
$$;

-- Leaves out an event that is there already, and puts any other at the end of its line. The caller has locked the lines.
CREATE OR REPLACE FUNCTION outbox_relay.join_line() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    is_there boolean;
    is_blocked boolean;
    follows_unwanted boolean;
BEGIN
    SELECT EXISTS (SELECT FROM outbox_relay.set_aside_events e
                    WHERE fingerprint = NEW.fingerprint AND (kinds #> '{"", table}') IS NOT DISTINCT FROM (NEW.kinds #> '{"", table}')
                      AND (commit_lsn IS NULL OR NEW.commit_lsn IS NULL OR (commit_lsn, ordinal) = (NEW.commit_lsn, NEW.ordinal))),
           -- Only the last head can be one that is not unwanted.
           (SELECT NOT unwanted FROM outbox_relay.set_aside_events
             WHERE NOT waits AND ordering_key BETWEEN NEW.ordering_key AND NEW.ordering_key AND slot = NEW.slot
             ORDER BY ordering_key DESC, entry DESC LIMIT 1) IS TRUE,
           (SELECT true FROM outbox_relay.set_aside_events
             WHERE unwanted AND ordering_key = NEW.ordering_key AND route BETWEEN NEW.route AND NEW.route AND slot = NEW.slot
             ORDER BY route DESC, entry DESC LIMIT 1) IS TRUE
      INTO is_there, is_blocked, follows_unwanted;
    IF is_there THEN RETURN NULL; END IF;
    NEW.unwanted := NEW.unwanted OR follows_unwanted AND NEW.kind = 'deferred';
    NEW.waits := CASE WHEN NEW.kind <> 'scheduled' THEN is_blocked OR NEW.unwanted AND follows_unwanted END;
    RETURN NEW;
END
$$;
CREATE OR REPLACE TRIGGER join_line BEFORE INSERT ON outbox_relay.set_aside_events FOR EACH ROW EXECUTE FUNCTION outbox_relay.join_line();

-- Makes heads of the entries that waited only for those which are gone.
CREATE OR REPLACE FUNCTION outbox_relay.move_up() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    head record;
    behind record;
    freed bigint[] := '{}';
BEGIN
    PERFORM outbox_relay.lock_lines(slot) FROM (SELECT DISTINCT slot FROM gone WHERE NOT waits AND ordering_key IS NOT NULL ORDER BY 1) slots;
    IF NOT FOUND THEN RETURN NULL; END IF;

    -- Behind one that held up its key: the next such entry, and before that the first unwanted one of each route.
    FOR head IN SELECT slot, ordering_key, entry FROM gone WHERE NOT waits AND NOT unwanted AND ordering_key IS NOT NULL LOOP
        FOR behind IN SELECT entry, unwanted, NOT unwanted OR (
                             SELECT true FROM outbox_relay.set_aside_events
                              WHERE unwanted AND ordering_key = e.ordering_key AND (route, entry) < (e.route, e.entry) AND route >= e.route
                                AND slot = e.slot ORDER BY route DESC, entry DESC LIMIT 1) IS NULL AS is_free
                        FROM outbox_relay.set_aside_events e
                       WHERE waits AND (ordering_key, entry) > (head.ordering_key, head.entry) AND ordering_key <= head.ordering_key
                         AND slot = head.slot ORDER BY ordering_key, entry LOOP
            IF behind.is_free THEN freed := freed || behind.entry; END IF;
            EXIT WHEN NOT behind.unwanted;
        END LOOP;
    END LOOP;
    UPDATE outbox_relay.set_aside_events SET waits = false WHERE entry = ANY (freed);

    -- Behind an unwanted one: the next of its route, unless something else is in its way.
    UPDATE outbox_relay.set_aside_events SET waits = false WHERE entry = ANY (ARRAY(
        SELECT next.entry FROM gone, LATERAL (
            SELECT entry, waits FROM outbox_relay.set_aside_events
             WHERE unwanted AND ordering_key = gone.ordering_key AND (route, entry) > (gone.route, gone.entry) AND route <= gone.route
               AND slot = gone.slot ORDER BY route, entry LIMIT 1) next
         WHERE NOT gone.waits AND gone.unwanted AND next.waits AND
               (SELECT unwanted OR entry > next.entry FROM outbox_relay.set_aside_events
                 WHERE NOT waits AND ordering_key BETWEEN gone.ordering_key AND gone.ordering_key AND slot = gone.slot
                 ORDER BY ordering_key DESC, entry DESC LIMIT 1) IS NOT FALSE));
    RETURN NULL;
END
$$;
CREATE OR REPLACE TRIGGER move_up AFTER DELETE ON outbox_relay.set_aside_events REFERENCING OLD TABLE AS gone EXECUTE FUNCTION outbox_relay.move_up();

-- Each of `events` has the columns of that name. The last 100,000 of each kind are kept, so that a flood of drops does not
-- push out what a person has discarded.
CREATE OR REPLACE FUNCTION outbox_relay.note_discards(slot text, was_dropped boolean, events jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    kept CONSTANT integer := 100000;
    last bigint;
    forgotten pg_lsn;
BEGIN
    PERFORM outbox_relay.require_relay(), outbox_relay.lock_lines($1);
    SELECT coalesce(max(number), 0) INTO last FROM outbox_relay.discarded_events d WHERE d.slot = $1 AND d.was_dropped = $2;
    INSERT INTO outbox_relay.discarded_events
    SELECT $1, $2, last + row_number() OVER (), message_id, reason, commit_lsn, commit_time, ordinal
      FROM jsonb_populate_recordset(NULL::outbox_relay.discarded_events, $3);
    -- With a lower bound, the scan does not pass the entries that earlier calls have left in the index.
    WITH old AS (DELETE FROM outbox_relay.discarded_events d
                  WHERE d.slot = $1 AND d.was_dropped = $2 AND number > last - kept AND number <= last + jsonb_array_length($3) - kept
                  RETURNING commit_lsn)
    SELECT max(commit_lsn::pg_lsn) + 1 INTO forgotten FROM old;
    PERFORM outbox_relay.note_unaccounted($1, forgotten) WHERE forgotten IS NOT NULL;
END
$$;

-- An entry that is deleted is discarded, unless the relay says that it accounts for it.
CREATE OR REPLACE FUNCTION outbox_relay.note_deletions() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox_relay.note_discards(slot, false, events) FROM (
        SELECT slot, jsonb_agg(jsonb_build_object(
                   'message_id', message_id, 'commit_lsn', commit_lsn, 'commit_time', commit_time, 'ordinal', ordinal,
                   'reason', format('role %I discarded it while it was %s', session_user, kind || coalesce(': ' || nullif(reason, ''), '')))) AS events
          FROM (SELECT *, row_number() OVER () / 10000 AS batch FROM gone) numbered GROUP BY slot, batch ORDER BY slot, batch) batches;
    RETURN NULL;
END
$$;
CREATE OR REPLACE TRIGGER note_deletions AFTER DELETE ON outbox_relay.set_aside_events REFERENCING OLD TABLE AS gone
    WHEN (current_setting('outbox_relay.is_accounted_for', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION outbox_relay.note_deletions();

-- Numbers give no event away, so any role may ask. Unwanted events hold up no key, so they do not count as waiting.
CREATE OR REPLACE FUNCTION outbox_relay.census(slot text)
RETURNS TABLE (parked bigint, deferred bigint, scheduled bigint, bytes bigint, oldest_deferred timestamptz,
               waiting bigint, waiting_keys bigint, waiting_since timestamptz, blocking_entry bigint, last_parked_entry bigint)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT parked, deferred, scheduled, totals.bytes, oldest_deferred, waiting, waiting_keys, longest.set_aside_at,
           (SELECT entry FROM outbox_relay.set_aside_events e
             WHERE NOT waits AND ordering_key BETWEEN longest.ordering_key AND longest.ordering_key AND e.slot = $1
             ORDER BY ordering_key DESC, entry DESC LIMIT 1), last_parked
      FROM (SELECT count(*) FILTER (WHERE kind = 'parked') AS parked, count(*) FILTER (WHERE kind = 'deferred') AS deferred,
                   count(*) FILTER (WHERE kind = 'scheduled') AS scheduled, sum(e.bytes) FILTER (WHERE kind <> 'scheduled')::bigint AS bytes,
                   min(set_aside_at) FILTER (WHERE kind = 'deferred') AS oldest_deferred,
                   count(*) FILTER (WHERE waits AND NOT unwanted) AS waiting,
                   count(DISTINCT ordering_key) FILTER (WHERE waits AND NOT unwanted) AS waiting_keys,
                   min(entry) FILTER (WHERE waits AND NOT unwanted) AS first_waiting, max(entry) FILTER (WHERE kind = 'parked') AS last_parked
              FROM outbox_relay.set_aside_events e WHERE e.slot = $1) totals
      LEFT JOIN outbox_relay.set_aside_events longest ON longest.entry = first_waiting
$$;

-- What a replay or a backfill could overtake. It is also for a role that may read all of the slot's tables.
CREATE OR REPLACE FUNCTION outbox_relay.lines(slot text)
RETURNS TABLE (ordering_key bigint, route bigint, unwanted boolean, commit_lsn text, ordinal bigint, message_id text)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT ordering_key, route, unwanted, commit_lsn, ordinal, message_id FROM outbox_relay.set_aside_events e
     WHERE e.slot = $1 AND kind <> 'scheduled' AND CASE WHEN ordering_key IS NOT NULL THEN (
           SELECT CASE WHEN bool_and(has_table_privilege(session_user, c.oid, 'SELECT') AND NOT relrowsecurity) THEN true
                       ELSE outbox_relay.require_relay() END
             FROM outbox_relay.roster t JOIN pg_class c ON c.oid = table_oid::oid WHERE t.slot = $1) END
$$;
