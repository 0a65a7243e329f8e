// What the relay's role may do with no grant, and what other roles can neither see nor make it do.
#include "tests/support/fixture.h"
#include "tests/support/json.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

class Access : public RelayTest {
 protected:
  // Runs a statement as the sandbox's role. Gives PostgreSQL's complaint, or "allowed".
  std::string attempt(const std::string& statement) {
    try {
      Sql{postgres.url(name, {name + ":role-secret"})}(statement);
      return "allowed";
    } catch (const std::runtime_error& error) {
      return error.what();
    }
  }

  void set_two_events_aside(const Strings& flags = {}) {
    insert_event(*this, 1, kForbiddenHeader);
    insert_event(*this, 2);
    drain(kParkInvalid + Strings{"--on-unroutable", "defer", "--exchange", "amq.direct"} + flags);
    ASSERT_EQ(status("parked_messages") + " " + status("deferred_messages"), "1 1");
  }

  void expect_events_to_be_hidden() {
    for (const std::string table :
         {"parked", "deferred", "scheduled", "set_aside", "set_aside_events", "park_requests", "stalls"})
      EXPECT_TRUE(mentions(attempt("SELECT * FROM outbox_relay." + table), {"permission denied"})) << table;
  }
};
FOR_ONE_PLUGIN(Access);

TEST_P(Access, TheRelaysRoleNeedsNoGrantOnTheSchema) {
  init();
  postgres_url = postgres.url(name, {create_role("LOGIN REPLICATION")});
  set_two_events_aside();
  EXPECT_EQ(json_at(lines(command({"replay", "--from-lsn", "earliest", "--dry-run", "--on-invalid", "park"}).out).at(0),
                    "/set_aside"),
            "deferred");
  EXPECT_EQ(numbers(deliver({"parked", "retry", "--deferred", "--all"})), Numbers{2});

  Process& relay = start(kFrequentChecks + kHold);
  const std::string held = insert_event(*this, 3, kForbiddenHeader);
  relay.wait_for_log("holding message");
  EXPECT_TRUE(exits(0, command({"parked", "add", held})));
  EXPECT_TRUE(exits(0, command({"parked", "discard", "--all"}), {"discarded 2"}));
  EXPECT_TRUE(exits(0, command({"init", "--only", "postgres"})));

  sql("CREATE TABLE heir () INHERITS (outbox)");
  EXPECT_TRUE(exits(3, relay.wait(), {"heir"}));
  sql("DROP TABLE heir");
  EXPECT_TRUE(exits(3, command({"run", "--drain"}), {"heir"})) << "the gap was written down";
  init({"--only", "postgres", "--accept-gap"});
  insert();
  EXPECT_EQ(drain().size(), 1U);
}

TEST_P(Access, DefaultPrivilegesShowEventsOnlyToARoleThatMayReadTheOutbox) {
  sql(read_file(OUTBOX_SOURCE_DIR "/schemas/outbox.sql"));
  const std::string reader = postgres.url(name, {create_role("LOGIN")});
  sql("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO " + name);
  init();
  set_two_events_aside();
  expect_events_to_be_hidden();
  EXPECT_THROW(sql("SET ROLE " + name + "; TABLE outbox_relay.parked"), std::runtime_error);

  // As for a role that makes the backups.
  ASSERT_TRUE(exits(0, command({"teardown", "--yes", "--force"})));
  sql("GRANT SELECT ON outbox TO " + name);
  init();
  EXPECT_TRUE(exits(0, Process({Postgres::program("pg_dump"), reader}).wait(), {"COPY outbox_relay.set_aside_events"}));

  sql("ALTER TABLE outbox ENABLE ROW LEVEL SECURITY");
  EXPECT_TRUE(exits(0, command({"check"}), {"REVOKE", name}));
  EXPECT_TRUE(exits(0, command({"init"}), {"REVOKE", name}));
  expect_events_to_be_hidden();
}

TEST_P(Access, ARoleThatMayReadTheOutboxCanBackfillBesideEventsThatAreSetAside) {
  init();
  set_two_events_aside();
  postgres_url = postgres.url(name, {create_role("LOGIN")});
  sql("GRANT SELECT ON outbox TO " + name);
  insert_for(*this, 7, 3);
  EXPECT_EQ(numbers(deliver({"backfill", "--where", "aggregate_id = '7'"})), Numbers{3});
}

TEST_P(Access, AnOrdinaryRoleChangesNothing) {
  init();
  set_two_events_aside();
  postgres_url = postgres.url(name, {create_role("LOGIN")});
  EXPECT_EQ(status("parked_messages"), "1");
  EXPECT_TRUE(exits(2, command({"parked", "list"}), {"REPLICATION"}));
  for (const std::string statement :
       {"DELETE FROM outbox_relay.parked", "UPDATE outbox_relay.deferred SET reason = ''",
        "TABLE outbox_relay.set_aside", "SELECT outbox_relay.lines(current_database())",
        "DELETE FROM outbox_relay.slots", "INSERT INTO outbox_relay.park_requests VALUES ('a', 'b', now())",
        "INSERT INTO outbox_relay.parked (slot) VALUES ('a') ON CONFLICT (entry) DO UPDATE SET reason = parked.fields"})
    EXPECT_TRUE(mentions(attempt(statement), {"permission denied"})) << statement;

  // Every function that runs as its owner and can write.
  const Strings calls = sql(R"(
    SELECT format('SELECT %s(%s)', oid::regproc, (
             SELECT string_agg(quote_literal(CASE type::regtype::text WHEN 'text' THEN current_database()::text WHEN 'pg_lsn' THEN '0/0'
                                                  WHEN 'timestamp with time zone' THEN 'now' ELSE '0' END), ', ')
               FROM unnest(proargtypes) type))
      FROM pg_proc WHERE pronamespace = 'outbox_relay'::regnamespace AND prosecdef AND provolatile = 'v' AND NOT proretset
       AND prorettype <> 'trigger'::regtype)");
  ASSERT_GT(calls.size(), 10U);
  for (const std::string& call : calls) {
    const std::string answer = attempt(call);
    EXPECT_TRUE(mentions(answer, {"permission denied"}) || mentions(answer, {"does not hold"}))
        << call << ": " << answer;
  }
}

class SearchPath : public RelayTest {};
FOR_EACH_PLUGIN(SearchPath);

// Each function and operator of pg_catalog gets a namesake that is found first, and that fails.
TEST_P(SearchPath, NoVerbRunsAnotherRolesFunction) {
  sql("CREATE SCHEMA app; CREATE TABLE app.outbox (id varchar, part int DEFAULT 1, type text, payload text, "
      "dispatched_at timestamptz, PRIMARY KEY (id, part))");
  sql(R"(CREATE SCHEMA traps; DO $$ DECLARE f record; BEGIN
    FOR f IN SELECT proname, pg_get_function_identity_arguments(oid) AS arguments FROM pg_proc
              WHERE proname ~ '^(count|current_s|set_config|pg_backend_pid|now$|hashtext$|sha256|pg_current_)' AND prokind = 'f'
             UNION ALL SELECT 'unnest', type || '[]' FROM unnest('{name, text, bigint, oid, varchar, int}'::text[]) type
             UNION ALL VALUES ('count', ''), ('same', 'varchar, varchar'), ('same', 'name, name'), ('same', 'text, text') LOOP
      EXECUTE format('CREATE FUNCTION traps.%I(%s) RETURNS boolean LANGUAGE plpgsql AS %L',
                     f.proname, f.arguments, $body$BEGIN RAISE 'trapped'; END$body$);
    END LOOP; END $$;
    CREATE OPERATOR traps.= (FUNCTION = traps.same, LEFTARG = varchar, RIGHTARG = varchar);
    CREATE OPERATOR traps.= (FUNCTION = traps.same, LEFTARG = name, RIGHTARG = name);
    CREATE OPERATOR traps.= (FUNCTION = traps.same, LEFTARG = text, RIGHTARG = text);
    CREATE FUNCTION app.is_wanted(text) RETURNS boolean RETURN $1 <> '1')");
  postgres_url += "?options=-csearch_path%3Dtraps,app,pg_catalog";
  const Strings table = {"--table", "app.outbox"};
  ASSERT_TRUE(exits(3, psql("SELECT 'a'::varchar = 'a'::varchar", postgres_url), {"trapped"}));

  ASSERT_TRUE(exits(0, psql(command(Strings{"init", "--print-sql", "--plugin", plugin} + table).out, postgres_url)));
  init();
  sql("INSERT INTO app.outbox (id, type, payload) VALUES (1, 'a', 1), (2, 'b', 2), (3, NULL, 3)");
  EXPECT_EQ(numbers(drain(kParkInvalid + kMark + Strings{"--retain", "1d"})), range(1, 2));
  EXPECT_EQ(sql.number("SELECT count(dispatched_at) FROM app.outbox"), 2);
  EXPECT_EQ(numbers(deliver({"backfill", "--where", "is_wanted(payload) AND type IS NOT NULL"})), Numbers{2});
  for (const Strings& verb : {Strings{"check"},
                              {"status"},
                              {"replay", "--from-lsn", "earliest", "--on-invalid", "park"},
                              {"parked", "retry", "--all", "--routing-key", "any", "--after-confirm", "delete"},
                              {"prepare-upgrade", "--drop-slots"},
                              {"init"},
                              {"teardown", "--yes"}})
    EXPECT_TRUE(exits_without(0, command(verb), {"trapped"})) << verb.front();
}

TEST_P(SearchPath, CleanUpStillServesTheTablesTriggersAndTypes) {
  sql(R"(CREATE EXTENSION ltree; CREATE TABLE outbox (id ltree PRIMARY KEY, type text, payload text, dispatched_at timestamptz);
    CREATE TABLE changes (what text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO changes VALUES (TG_OP); RETURN NULL; END';
    CREATE TRIGGER early BEFORE UPDATE OR DELETE ON outbox EXECUTE FUNCTION note();
    CREATE TRIGGER late AFTER UPDATE OR DELETE ON outbox FOR EACH ROW EXECUTE FUNCTION note())");
  init();
  start(kMark + kFrequentChecks + Strings{"--retain", "0s"});
  sql("INSERT INTO outbox VALUES ('a.b', 'placed', '1')");
  sql.wait_until("NOT EXISTS (SELECT FROM outbox)");
  EXPECT_EQ(sql("SELECT DISTINCT what FROM changes ORDER BY 1"), (Strings{"DELETE", "UPDATE"}));
}

}  // namespace
}  // namespace outbox::test
