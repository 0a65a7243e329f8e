-- The inbox of a consumer: which messages it has already acted on. Install it in the consumer's own database, where its
-- effects are. Safe to repeat. The relay never touches it. See docs/consuming-events.md.
CREATE SCHEMA IF NOT EXISTS inbox;

-- A stored format: later releases keep these columns and their meaning.
CREATE TABLE IF NOT EXISTS inbox.claims (
    consumer   text COLLATE "C" NOT NULL CHECK (consumer <> ''),
    message_id text COLLATE "C" NOT NULL CHECK (message_id <> ''),  -- text, since not every id is a uuid
    claimed_at timestamptz      NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer, message_id)
);
CREATE INDEX IF NOT EXISTS claims_by_age ON inbox.claims (consumer, claimed_at);

-- True if the caller is to act on the message, false if this consumer already has. Call it in the same transaction as
-- the effect, so that a rollback releases the claim. While another transaction holds the same claim, it waits for the
-- outcome; above READ COMMITTED, a commit of that one is a serialization failure here, and the retry returns false.
-- A NULL or empty argument is an error, since all such messages would pass for duplicates of each other.
CREATE OR REPLACE FUNCTION inbox.claim(consumer text, message_id text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    -- Naming the conflict's columns would need the SELECT privilege too.
    INSERT INTO inbox.claims (consumer, message_id) VALUES (claim.consumer, claim.message_id) ON CONFLICT DO NOTHING;
    RETURN FOUND;
END
$$;

-- Forgets a consumer's claims that are older than `keep`: the oldest first, and `at_most` in one call, so that the
-- transaction stays short. Returns how many. A message whose claim is forgotten counts as new if it comes again.
CREATE OR REPLACE FUNCTION inbox.prune(consumer text, keep interval, at_most integer DEFAULT 10000) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    forgotten integer;
BEGIN
    IF (consumer <> '' AND keep > interval '0' AND at_most > 0) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'inbox.prune needs a consumer, and a positive keep and at_most';
    END IF;
    DELETE FROM inbox.claims
    WHERE ctid = ANY (ARRAY(SELECT c.ctid FROM inbox.claims c
                            WHERE c.consumer = prune.consumer AND c.claimed_at < now() - keep
                            ORDER BY c.claimed_at LIMIT at_most));
    GET DIAGNOSTICS forgotten = ROW_COUNT;
    RETURN forgotten;
END
$$;
