// An application adds a tenant's table in the transaction that creates it.
#include <future>
#include <regex>

#include "tests/support/fixture.h"
#include "tests/support/manual.h"
#include "tests/support/parking.h"
#include "tests/support/tenants.h"

namespace outbox::test {
namespace {

class AddTable : public RelayTest {
 protected:
  AddTable() {
    sql("GRANT CREATE ON DATABASE " + name + " TO " + name);
    // As docs/writing-events.md has it.
    sql("DO $$ DECLARE f regprocedure; BEGIN FOR f IN SELECT oid FROM pg_proc WHERE proname = "
        "'pg_logical_emit_message' LOOP "
        "EXECUTE format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', f); END LOOP; END $$");
  }

  static std::string table_of(const std::string& tenant, const std::string& kind = "") {
    return "CREATE SCHEMA tenant_" + tenant + "; CREATE " + kind + " TABLE tenant_" + tenant +
           ".outbox (id serial PRIMARY KEY, aggregate_id text DEFAULT '1', event_type text DEFAULT 'placed', payload "
           "json);";
  }
  std::string add(const std::string& table) const {
    return "SELECT outbox_relay.add_table('" + slot + "', '" + table + "');";
  }
  std::string sign_up(const std::string& tenant, int body) const {
    return table_of(tenant) + add("tenant_" + tenant + ".outbox") + into_tenant(tenant, body);
  }
  void expect_refusal(const std::string& statements, const std::string& cause) {
    EXPECT_TRUE(exits(3, psql("BEGIN; " + statements + " COMMIT;", application_url), {cause})) << statements;
  }

  const std::string application_url = postgres.url(name, {.login = create_role("LOGIN")});
  Sql application{application_url};
};
FOR_EACH_PLUGIN(AddTable);

TEST_P(AddTable, EventsOfTheCreatingTransactionArriveInOrderUnderARunningRelay) {
  init(kTenants);
  Process& relay = start(kTenants + kFrequentChecks);
  application(sign_up("a", 1));
  application("BEGIN;" + sign_up("undone", 0) + "ROLLBACK");
  application(into_tenant("a", 2) + sign_up("b", 3) + into_tenant("a", 4) + sign_up("c", 5) + add("tenant_a.outbox"));
  application(into_tenant("b", 6));
  const Messages sent = take(6);
  EXPECT_EQ(numbers(sent), range(1, 6));
  EXPECT_EQ(sent.at(2).id(), "tenant_b.outbox:1");
  wait_until_confirmed();
  ASSERT_TRUE(exits_without(0, relay.stop(), {"took rows", "not being relayed", "warning the slot"}));
  EXPECT_EQ(depth(), 0);

  EXPECT_EQ(unmarked(deliver(Strings{"replay", "--from-lsn", "earliest"} + kTenants)), sent);
  EXPECT_TRUE(
      exits(0, command(Strings{"init", "--only", "postgres", "--dry-run"} + kTenants), {"nothing would change"}));
  EXPECT_NE(psql("ALTER TABLE tenant_b.outbox SET UNLOGGED").status, 0);
}

TEST_P(AddTable, SignUpsTakeTurnsAndNeedNoRelay) {
  init(kTenants);
  application("BEGIN;" + sign_up("a", 1));
  auto second = std::async(std::launch::async, [&] { Sql{application_url}(sign_up("b", 2)); });
  sql.wait_until(
      "EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory' "
      "AND query_start < now() - interval '2s')");
  application("COMMIT");
  second.get();
  application("DROP SCHEMA tenant_a CASCADE");
  application(sign_up("a", 3));
  EXPECT_EQ(ids(drain(kTenants)), (Strings{"tenant_a.outbox:1", "tenant_b.outbox:1", "tenant_a.outbox#3:1"}));
}

TEST_P(AddTable, AnOpenSignUpHoldsUpNoOtherEvents) {
  init(kTenants);
  application(sign_up("a", 1));
  application("BEGIN;" + sign_up("b", 3));
  start(kTenants);
  sql(into_tenant("a", 2));
  EXPECT_EQ(numbers(take(2)), range(1, 2));
  EXPECT_TRUE(exits(0, command({"find", "tenant_a.outbox:2"}), {"at LSN"}));
  application("COMMIT");
  EXPECT_EQ(numbers(take(1)), Numbers{3});
}

TEST_P(AddTable, AnOutdatedSnapshotGivesTheErrorThatApplicationsRetry) {
  init(kTenants);
  sql(sign_up("a", 1));
  const std::string sign_up_elsewhere =
      "\\! " + Postgres::program("psql") + " -X " + application_url + " -c \"" + sign_up("b", 2) + "\"";
  const TempDir dir;
  const std::string script = dir.write(
      "sign_up.sql", "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT;\n" + sign_up_elsewhere + "\n" + sign_up("c", 3));
  EXPECT_TRUE(exits(3,
                    Process({Postgres::program("psql"), "-X", "-vON_ERROR_STOP=1", "-vVERBOSITY=verbose", "-f", script,
                             application_url})
                        .wait(),
                    {"40001"}));
}

TEST_P(AddTable, ATableThatTheRelayCouldNotMapOrCleanUpIsRefused) {
  const Strings settings = kTenants + Strings{"--after-confirm", "mark"};
  init(settings);
  sql("CREATE ROLE " + name + "_relay LOGIN REPLICATION PASSWORD 'x'");
  postgres_url = postgres.url(name, {.login = name + "_relay:x"});
  Process& relay = start(settings);
  const auto with = [&](const std::string& columns, const std::string& more = "") {
    return "CREATE SCHEMA tenant_a; CREATE TABLE tenant_a.outbox (event_type text DEFAULT 'x', " + columns + ");" +
           more + add("tenant_a.outbox");
  };
  const std::string fitting = "id serial PRIMARY KEY, payload json, dispatched_at timestamptz";
  const std::string grants = "GRANT USAGE ON SCHEMA tenant_a TO " + name +
                             "_relay; GRANT SELECT, UPDATE ON tenant_a.outbox TO " + name + "_relay";
  expect_refusal(with("x int"), "no column for the payload");
  expect_refusal(with(fitting + ", headers int"), "cannot be of type integer");
  expect_refusal(with("id int, payload json"), "needs a unique index");
  expect_refusal(with("id int PRIMARY KEY, payload json"), "for the dispatched_at");
  expect_refusal(with(fitting), grants);
  expect_refusal(with(fitting, grants + "; ALTER TABLE tenant_a.outbox ENABLE ROW LEVEL SECURITY;"), "BYPASSRLS");
  application(with(fitting, grants + ";") + into_tenant("a", 1));
  sql.wait_until("(SELECT dispatched_at IS NOT NULL FROM tenant_a.outbox)");
  EXPECT_TRUE(exits(0, relay.stop()));
  sql("DROP OWNED BY " + name + "_relay; DROP ROLE " + name + "_relay");
}

TEST_P(AddTable, TheManualsExampleWorksWithASectionsIdColumnAndCleanUp) {
  const TempDir dir;
  const Strings settings = {"--after-confirm", "delete", "--config",
                            dir.write("relay.toml", "[[outbox]]\ntable = 'tenant_*.outbox'\ncolumn.id = 'Key'\n")};
  sql(read_file(OUTBOX_SOURCE_DIR "/schemas/outbox.sql") +
      R"(; ALTER TABLE outbox RENAME id TO "Key"; GRANT SELECT ON outbox TO )" + name);
  init(settings);
  std::string example = documented_block("tables.md", "add_table");
  example = std::regex_replace(example, std::regex{"TO relay"}, "TO admin");
  application(example.replace(example.find("'outbox_relay'"), 14, "'" + slot + "'"));
  const std::string id = sql.value(R"(SELECT "Key" FROM tenant_7.outbox)");
  EXPECT_EQ(ids(drain(settings)), Strings{id});
  EXPECT_EQ(sql.number("SELECT count(*) FROM tenant_7.outbox"), 0);
}

TEST_P(AddTable, WhatWouldLoseEventsOrStopTheRelayIsRefused) {
  create_tenant(*this, "theirs");
  sql("ALTER TABLE tenant_theirs.outbox DROP headers, DROP dispatched_at");
  init(kTenants);
  const std::string added = add("tenant_a.outbox");
  expect_refusal(table_of("a") + into_tenant("a", 1) + added, "has taken rows");
  expect_refusal(table_of("a", "UNLOGGED") + added, "is not logged");
  expect_refusal(table_of("a") + "ALTER TABLE tenant_a.outbox DROP payload;" + added, "lacks column payload");
  expect_refusal("CREATE SCHEMA tenant_a; CREATE VIEW tenant_a.outbox AS SELECT 1;" + added, "neither a plain");
  expect_refusal("CREATE SCHEMA tenantxa; CREATE TABLE tenantxa.outbox ();" + add("tenantxa.outbox"), "no wildcard");
  expect_refusal(table_of("a") + "SELECT outbox_relay.add_table('typo', 'tenant_a.outbox');", "no relay slot typo");
  for (const std::string& arguments : Strings{"NULL, 'tenant_a.outbox'", "'" + slot + "', NULL"})
    expect_refusal(table_of("a") + "SELECT outbox_relay.add_table(" + arguments + ");", "was given null");

  sql(table_of("b") + "GRANT ALL ON SCHEMA tenant_b TO " + name + "; GRANT ALL ON tenant_b.outbox TO " + name);
  expect_refusal(add("tenant_b.outbox"), "may not add");
  sql("ALTER TABLE tenant_b.outbox OWNER TO " + name + "; REVOKE CREATE ON DATABASE " + name + " FROM " + name);
  expect_refusal(add("tenant_b.outbox"), "may not add");
  for (const char* function : {"write_table", "enter_table"}) {
    expect_refusal("SELECT outbox_relay." + std::string{function} + "('" + slot +
                       "', 'tenant_b.outbox'::regclass, '', true, 'id', '0/1', NULL);",
                   "permission denied");
  }
  sql("ALTER TABLE tenant_theirs.outbox OWNER TO " + name);
  application(add("tenant_b.outbox") + into_tenant("b", 1));
  EXPECT_EQ(numbers(drain(kTenants)), Numbers{1});
}

TEST_P(AddTable, Since15APartitionedTableNeedsPgoutput) {
  init(kTenants);
  const std::string statements =
      "CREATE SCHEMA tenant_a; CREATE TABLE tenant_a.outbox (id int DEFAULT 1, event_type text DEFAULT 'x', payload "
      "json) PARTITION BY LIST (id);"
      "CREATE TABLE tenant_a.rest PARTITION OF tenant_a.outbox DEFAULT;" +
      add("tenant_a.outbox") + into_tenant("a", 1);
  if (plugin == "wal2json") return expect_refusal(statements, "needs pgoutput");
  application(statements);
  EXPECT_EQ(numbers(drain(kTenants)), Numbers{1});
  EXPECT_NE(psql("ALTER TABLE tenant_a.rest SET UNLOGGED").status, 0);
}

// As on a managed service.
TEST_P(AddTable, TheSchemasOwnerNeedNotBeASuperuser) {
  const std::string owner = name + "_owner";
  sql("CREATE ROLE " + owner + " LOGIN REPLICATION PASSWORD 'x'; GRANT CREATE ON DATABASE " + name + " TO " + owner +
      "; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pg_catalog TO " + owner);
  postgres_url = postgres.url(name, {.login = owner + ":x"});
  init(kTenants);
  expect_refusal(sign_up("a", 1), "be a member of " + name);
  sql("GRANT " + name + " TO " + owner);
  application(sign_up("a", 1));
  EXPECT_EQ(numbers(drain(kTenants)), Numbers{1});
  sql("DROP OWNED BY " + owner + " CASCADE; DROP ROLE " + owner);
}

}  // namespace
}  // namespace outbox::test
