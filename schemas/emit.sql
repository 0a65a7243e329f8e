-- Writes an event to the WAL, with no table, for a relay that has `--message-prefix outbox`. Call it in the same
-- transaction as the change that the event announces. Returns the event's id, which is a new UUID unless one is given.
--
-- It runs with its owner's rights, so that callers need none on pg_logical_emit_message. For that reason the prefix is
-- fixed here and not an argument, and nobody may call it until granted. See docs/writing-events.md.
CREATE OR REPLACE FUNCTION outbox_emit(
    aggregate_type text,
    aggregate_id   text,
    event_type     text,
    payload        json, -- not jsonb, which would rewrite it
    headers        json DEFAULT NULL,
    id             text DEFAULT NULL
) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    prefix CONSTANT text := 'outbox';
    event_id CONSTANT text := coalesce(id, gen_random_uuid()::text);
    content CONSTANT json := json_build_object(
        'id', event_id,
        'aggregate_type', aggregate_type,
        'aggregate_id', aggregate_id,
        'event_type', event_type,
        'payload', payload,
        'headers', headers);
BEGIN
    -- Neither plugin converts a message's content from the database's encoding.
    PERFORM pg_logical_emit_message(true, prefix, convert_to(content::text, 'UTF8'));
    RETURN event_id;
END
$$;

REVOKE EXECUTE ON FUNCTION outbox_emit(text, text, text, json, json, text) FROM PUBLIC;
