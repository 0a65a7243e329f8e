#include "tests/support/fixture.h"
#include "tests/support/json.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

class Init : public RelayTest {
 protected:
  bool has_table(const std::string& table) { return sql.holds("to_regclass('" + table + "') IS NOT NULL"); }

  // Points a URL at a port that turns every connection away.
  Route dead_end() {
    closed_.refuse(true);
    return {.port = closed_.port()};
  }

 private:
  Proxy closed_{postgres.port()};
};
FOR_EACH_PLUGIN(Init);

TEST_P(Init, CreatesWhatIsMissingAndSuggestsAQueue) {
  EXPECT_TRUE(exits(0, command({"init", "--plugin", plugin}), {slot, plugin, "outbox", "--queue"}));
  EXPECT_TRUE(has_table("outbox"));
  EXPECT_EQ(sql.value(slot_query("plugin")), plugin);
  const std::string exchange = broker.api("GET", "exchanges/" + name + "/outbox");
  EXPECT_EQ(json_at(exchange, "/type"), "topic");
  EXPECT_EQ(json_at(exchange, "/durable"), "true");
}

TEST_P(Init, RepeatingItKeepsTheBacklog) {
  init({"--queue", "orders=#"});
  insert(3);
  init({"--queue", "orders=#"});
  EXPECT_EQ(numbers(drain()), range(1, 3));
}

TEST_P(Init, DeclaresABoundQuorumQueue) {
  init({"--queue", "paid=order.paid"});
  insert(1, "placed");
  insert(1, "paid");
  drain();
  EXPECT_EQ(numbers(take_all("paid")), Numbers{2});
  EXPECT_EQ(json_at(broker.api("GET", "queues/" + name + "/paid"), "/arguments/x-queue-type"), "quorum");
}

TEST_P(Init, AdoptsAnExchangeOfAnotherType) {
  broker.api("PUT", "exchanges/" + name + "/outbox", R"({"type": "fanout", "durable": true})");
  init();
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{1});
}

TEST_P(Init, CreatesAnotherTableOnlyWhenTold) {
  EXPECT_TRUE(exits(2, command({"init", "--plugin", plugin, "--table", "outobx"}), {"outobx", "--create-table"}));
  EXPECT_FALSE(has_table("outobx"));
  EXPECT_TRUE(sql(slot_query("1")).empty());
  init({"--table", "outobx", "--create-table"});
  EXPECT_TRUE(has_table("outobx"));
}

TEST_P(Init, OnlyNeedsOneServerAtATime) {
  const std::string real_amqp_url = std::exchange(amqp_url, broker.url(name, dead_end()));
  EXPECT_TRUE(exits(0, command({"init", "--plugin", plugin, "--only", "postgres"})));
  amqp_url = real_amqp_url;
  postgres_url = postgres.url(name, dead_end());
  init({"--only", "amqp"});
  postgres_url = postgres.url(name);
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{1});
}

TEST_P(Init, PrintedSqlSetsUpTheDatabaseAndCanBeRepeated) {
  const std::string login = create_role("LOGIN REPLICATION");
  postgres_url = postgres.url(name, {login, dead_end().port});
  const Outcome printed = command({"init", "--print-sql", "--plugin", plugin});
  ASSERT_TRUE(exits(0, printed, {"GRANT"}));
  const TempDir dir;
  const Strings psql = {Postgres::program("psql"), "-X", "-vON_ERROR_STOP=1", "-f", dir.write("init.sql", printed.out)};
  for (int round = 0; round < 2; ++round) {
    ASSERT_TRUE(exits(0, Process(psql + Strings{postgres.url(name)}).wait()));
    insert();
  }
  postgres_url = postgres.url(name, {login});
  init({"--only", "amqp"});
  EXPECT_EQ(sql.value(slot_query("plugin")), plugin);
  EXPECT_TRUE(sql.holds("has_schema_privilege('" + name + "', 'outbox_relay', 'USAGE')"));
  EXPECT_EQ(numbers(drain()), range(1, 2));
}

TEST_P(Init, NeedsNoRightOnTheSchemaOfATableThatIsPublishedAlready) {
  sql("CREATE SCHEMA app; CREATE TABLE app.outbox (payload text); CREATE PUBLICATION " + slot +
      " FOR TABLE app.outbox");
  postgres_url = postgres.url(name, {create_role("LOGIN REPLICATION")});
  sql("GRANT CREATE ON DATABASE " + name + " TO " + name);
  init({"--table", "app.outbox"});
  EXPECT_TRUE(sql.holds("SELECT table_oid = 'app.outbox'::regclass::bigint FROM outbox_relay.roster"));
}

TEST_P(Init, PrintedSqlMakesWhatInitMakes) {
  const Strings flags = {"--plugin",         plugin,  "--table", R"("App's"."Out $init$ box")", "--create-table",
                         "--message-prefix", "events"};
  const auto made = [&] {
    // OIDs differ from one set-up to the next, so `run` is the judge of those.
    EXPECT_TRUE(exits(0, command({"run", "--drain", flags[2], flags[3], flags[5], flags[6]})));
    return sql(R"(
      SELECT concat_ws(' ', to_jsonb(s) - '{recorded_at, source_id, accounted_from}'::text[], length(source_id)) FROM outbox_relay.slots s
      UNION ALL SELECT concat_ws(' ', to_jsonb(r) - '{table_oid, membership_oid, catalog_version, home, guard}'::text[]) FROM outbox_relay.roster r
      UNION ALL SELECT concat_ws(' ', slot, counted_with, catalog_version) FROM outbox_relay.positions
      UNION ALL SELECT concat_ws(' ', relname, relacl) FROM pg_class WHERE relnamespace = 'outbox_relay'::regnamespace
      UNION ALL SELECT concat_ws(' ', slot_name, plugin) FROM pg_replication_slots WHERE database = current_database()
      UNION ALL SELECT concat_ws(' ', to_jsonb(p) - 'oid', obj_description(oid, 'pg_publication')) FROM pg_publication p
      UNION ALL SELECT concat_ws(' ', table_schema, table_name, column_name, data_type) FROM information_schema.columns
                 WHERE table_schema IN ('App''s', 'outbox_relay') ORDER BY 1)");
  };
  ASSERT_TRUE(exits(0, command(Strings{"init"} + flags)));
  const Strings by_init = made();
  ASSERT_TRUE(exits(0, command({"teardown", "--yes", "--force"})));
  sql(R"(DROP SCHEMA "App's" CASCADE)");

  const TempDir dir;
  const std::string script = dir.write("init.sql", command(Strings{"init", "--print-sql"} + flags).out);
  ASSERT_TRUE(
      exits(0, Process({Postgres::program("psql"), "-X", "-vON_ERROR_STOP=1", "-f", script, postgres_url}).wait()));
  EXPECT_EQ(made(), by_init);
}

class PluginChoice : public PrivatePostgresTest {};
FOR_EACH_PLUGIN(PluginChoice);

TEST_P(PluginChoice, PrefersWal2jsonWhereTheServerAllowsIt) {
  if (plugin == "pgoutput" && !sql("SELECT 1 FROM pg_settings WHERE name = 'output_plugin_libraries'").empty()) {
    sql("ALTER SYSTEM SET output_plugin_libraries = pgoutput");
    sql("SELECT pg_reload_conf()");
    sql.wait_until("current_setting('output_plugin_libraries') = 'pgoutput'");
    EXPECT_TRUE(exits(2, command({"init", "--plugin", "wal2json"}), {"output_plugin_libraries"}));
  } else if (plugin == "pgoutput" && sql.number("SHOW server_version_num") >= 150000) {
    // An older server cannot forbid wal2json, but wal2json cannot serve this table.
    sql("CREATE TABLE outbox (event_type text, payload text) PARTITION BY LIST (event_type)");
  }
  slot.clear();
  EXPECT_TRUE(exits(0, command({"init"}), {plugin}));
  slot = "outbox_relay";
  EXPECT_EQ(sql.value(slot_query("plugin")), plugin);
}

class Status : public RelayTest {};
FOR_ONE_PLUGIN(Status);

TEST_P(Status, DescribesTheSlot) {
  init();
  insert(1000);
  const std::string confirmed = sql.value(slot_query("confirmed_flush_lsn"));
  EXPECT_TRUE(exits(0, command({"status"}), {slot, plugin, confirmed}));
  EXPECT_EQ(status("slot"), slot);
  EXPECT_EQ(status("plugin"), plugin);
  EXPECT_EQ(status("active"), "false");
  EXPECT_EQ(status("confirmed_lsn"), confirmed);
  EXPECT_GT(std::stoll(status("lag_bytes")), 100'000);
  EXPECT_GT(std::stoll(status("retained_bytes")), 100'000);
  EXPECT_LE(parse_lsn(status("earliest_replay_lsn")), parse_lsn(confirmed));
}

TEST_P(Status, ShowsWhoHoldsTheSlotAsItMoves) {
  init();
  insert();
  start();
  wait_until_confirmed();
  EXPECT_EQ(status("active"), "true");
  EXPECT_GT(parse_lsn(status("confirmed_lsn")), parse_lsn(take(1)[0].lsn()));
  EXPECT_TRUE(exits(0, command({"status"}), {sql.value(slot_query("active_pid"))}));
}

TEST_P(Status, AMissingSlotIsAGapAndIsNotRecreated) {
  init();
  sql("SELECT pg_drop_replication_slot('" + slot + "')");
  EXPECT_TRUE(exits(3, command({"status"}), {slot}));
  EXPECT_TRUE(exits(3, command({"run"}), {slot}));
  EXPECT_TRUE(sql(slot_query("1")).empty());
}

}  // namespace
}  // namespace outbox::test
