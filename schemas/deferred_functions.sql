-- Release 0.1.0 does not know deferred events, and would leave them undelivered or drop their slot. It refuses a slot
-- with a noticed break, so these triggers keep one in the slot's record for as long as it has any.
CREATE OR REPLACE FUNCTION outbox_relay.mark_deferred() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    mark CONSTANT text := 'the slot has deferred events, which only release 0.2.0 or later can deliver '
                          '(this is no gap, so run that release, and ignore the advice that follows)';
BEGIN
    IF NEW.noticed_break IN ('', mark) AND to_regclass('outbox_relay.deferred') IS NOT NULL THEN
        -- The first test is quick, because it starts from the end that is not being deleted.
        NEW.noticed_break := CASE WHEN (SELECT true FROM outbox_relay.deferred WHERE slot = NEW.slot AND NOT waits
                                         ORDER BY route DESC, entry DESC LIMIT 1)
                                       OR EXISTS (SELECT FROM outbox_relay.deferred WHERE slot = NEW.slot)
                                  THEN mark ELSE '' END;
    END IF;
    -- An update that changes nothing is skipped.
    IF TG_OP = 'UPDATE' AND NEW = OLD THEN RETURN NULL; END IF;
    RETURN NEW;
END
$$;

CREATE OR REPLACE FUNCTION outbox_relay.touch_slots() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE outbox_relay.slots SET noticed_break = noticed_break WHERE slot IN (SELECT slot FROM changed);
    RETURN NULL;
END
$$;
REVOKE EXECUTE ON FUNCTION outbox_relay.mark_deferred, outbox_relay.touch_slots FROM PUBLIC;

CREATE OR REPLACE TRIGGER mark_deferred BEFORE INSERT OR UPDATE ON outbox_relay.slots
    FOR EACH ROW EXECUTE FUNCTION outbox_relay.mark_deferred();
CREATE OR REPLACE TRIGGER added AFTER INSERT ON outbox_relay.deferred REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION outbox_relay.touch_slots();
CREATE OR REPLACE TRIGGER removed AFTER DELETE ON outbox_relay.deferred REFERENCING OLD TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION outbox_relay.touch_slots();
