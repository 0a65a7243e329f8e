#include <unistd.h>

#include "tests/support/check_fixture.h"
#include "tests/support/monitor.h"
#include "tests/support/parking.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

class Check : public CheckTest {
 protected:
  void SetUp() override { init(); }
};

TEST_F(Check, PrintsTheSameFindingsAsTextAndAsJson) {
  start();  // the slot is in use
  expect_finding(0, "retention", {"max_slot_wal_keep_size"});
  const Outcome text = command({"check"});
  EXPECT_TRUE(exits(0, text));
  const Strings printed = lines(text.out);
  auto line = printed.begin();
  Strings names;
  ASSERT_EQ(printed.size(), json_items(report.out, "/findings").size() + 1) << text.out;
  for (const std::string& finding : json_items(report.out, "/findings")) {
    names.push_back(json_at(finding, "/check"));
    const bool warns = names.back() == "retention";
    EXPECT_TRUE(mentions(*line++, {warns ? "warning" : "ok", names.back()}));
    if (!warns) continue;
    EXPECT_TRUE(mentions(*line++, {"fix:", json_at(finding, "/fix")}));
  }
  EXPECT_EQ(names,
            shell_words("postgres wal_level replication schema slot position stream parked deferred plugin table "
                        "publication " +
                        std::string{plugin == "pgoutput" ? "other_outboxes" : ""} +
                        " privileges ids free_slots retention idle_timeout history row_filter "
                        "failover synchronous_standby standbys amqp exchange"));
  EXPECT_TRUE(mentions(command({"check", "--table", "absent"}).out, {"FAILED"}));
}

TEST_F(Check, DatabaseLogin) {
  postgres_url = postgres.url(name, {.login = "admin:mistaken"});
  expect_refusal(2, "postgres", {"password"});
  EXPECT_FALSE(mentions(report.out + report.err, {"mistaken"}));
  expect_ok("exchange");
  postgres_url = postgres.url(name) + "?sslmode=require";
  expect_refusal(2, "postgres", {"sslmode"});
  Proxy away(postgres.port());
  away.refuse(true);
  postgres_url = postgres.url(name, {.port = away.port()});
  expect_finding(1, "postgres", {std::to_string(away.port())});
}

TEST_F(Check, APoolerInTheWay) {
  const int port = free_port();
  const std::string login = create_role("LOGIN REPLICATION");
  const TempDir dir;
  const std::string users = dir.write("users", '"' + name + "\" \"" + after_last(":", login) + "\"\n");
  const std::string settings =
      dir.write("pgbouncer.ini", "[databases]\n* = host=127.0.0.1 port=" + std::to_string(postgres.port()) +
                                     "\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = " + std::to_string(port) +
                                     "\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = " + users + "\n");
  Strings launcher;
  if (geteuid() == 0) {  // PgBouncer refuses to run as root
    ASSERT_TRUE(exits(0, Process({"chown", "-R", "nobody", dir.path()}).wait()));
    launcher = {"setpriv", "--pdeathsig", "KILL", "--reuid", "nobody", "--regid", "nogroup", "--clear-groups"};
  }
  Process pooler(launcher + Strings{"/usr/sbin/pgbouncer", settings});
  pooler.wait_for_log("process up");
  postgres_url = postgres.url(name, {.login = login, .port = port});
  expect_refusal(2, "postgres", {"pooler", "--postgres"});
  EXPECT_TRUE(exits(2, command({"init"}), {"pooler"}));
}

TEST_F(Check, AProxyWithProcessIdsOfItsOwnIsAcceptedOnRequest) {
  Proxy proxy(postgres.port());
  proxy.disguise_process_ids();
  postgres_url = postgres.url(name, {.port = proxy.port()});
  expect_refusal(2, "postgres", {"--trust-proxy"});
  const Strings trust = {"--trust-proxy"};
  expect_ok("plugin", trust);
  Process& relay = start(trust + kFrequentChecks);
  insert();
  wait_until_confirmed();
  EXPECT_TRUE(exits(0, relay.stop()));
  EXPECT_EQ(relay.count_logged("streaming from slot"), 1U);
  EXPECT_EQ(numbers(deliver(Strings{"replay", "--from-lsn", "earliest"} + trust)), (Numbers{1, 1}));
}

TEST_F(Check, TheRolesRights) {
  postgres_url = postgres.url(name, {.login = create_role("LOGIN")});
  apply(expect_refusal(2, "replication", {"REPLICATION"}));
  expect_ok("replication");
  const Strings cleaning = {"--after-confirm", "delete"};
  apply(expect_refusal(2, "privileges", {"GRANT"}, cleaning));
  expect_ok("privileges", cleaning + kParkInvalid);
  insert();
  insert_event(*this, 2, kForbiddenHeader);
  EXPECT_EQ(numbers(drain(cleaning + kParkInvalid)), Numbers{1});
  EXPECT_EQ(parked(*this).size(), 1U);
}

TEST_F(Check, Slots) {
  drop_slot(history_slot());
  expect_finding(0, "history", {"outbox-relay init"});
  expect_ok("history", {"--history", "0"});
  init();
  expect_ok("history");

  postgres_url = postgres.url();
  expect_refusal(2, "slot", {"database", name});
  postgres_url = postgres.url(name);
  drop_slot(slot);
  expect_refusal(3, "slot", {slot, "--accept-gap"});
  slot += "_other";
  expect_refusal(3, "slot", {slot, "give --slot " + name});
  sql("SELECT pg_create_logical_replication_slot('" + slot + "', 'test_decoding')");
  expect_refusal(2, "slot", {"test_decoding"});
}

TEST_F(Check, APluginThatTheServerCannotLoad) {
  sql("ALTER DATABASE " + name + " SET dynamic_library_path = '/nonexistent'");
  expect_refusal(2, "plugin", {plugin});
}

TEST_F(Check, TableAndMapping) {
  expect_refusal(2, "table", {"absent", "--table"}, {"--table", "absent"});
  expect_refusal(2, "table", {"colour"}, {"--routing-key", "{colour}"});
  sql("ALTER TABLE outbox RENAME payload TO cargo");
  expect_refusal(2, "table", {"payload", "--column"});
  const Strings mapped = {"--column", "payload=cargo"};
  expect_ok("table", mapped);
  if (plugin == "pgoutput") return;  // PostgreSQL does not let a published table become unlogged
  sql(make_unlogged("outbox"));
  apply(expect_refusal(3, "table", {"unlogged"}, mapped));
  expect_ok("table", mapped);
}

TEST_F(Check, BrokerLogin) {
  amqp_url = broker.url(name, {.login = "admin:mistaken"});
  expect_refusal(2, "amqp", {"password"});
  EXPECT_FALSE(mentions(report.out + report.err, {"mistaken"}));
  amqp_url = broker.url(name + "_absent");
  expect_refusal(2, "amqp", {name + "_absent"});
  amqp_url = broker.url(name).insert(4, "s");
  EXPECT_TRUE(mentions(find("amqp"), {"failed", "handshake"}));

  Proxy away(broker.port());
  away.refuse(true);
  amqp_url = broker.url(name, {.port = away.port()});
  expect_finding(1, "amqp", {std::to_string(away.port())});
  const std::string dead_node = std::exchange(amqp_url, broker.url(name));
  expect_finding(0, "amqp", {std::to_string(away.port())}, {"--amqp", dead_node});
}

TEST_F(Check, Exchange) {
  const Strings absent = {"--exchange", "absent"};
  expect_finding(2, "exchange", {"absent", "init"}, absent);
  start(absent).wait_for_log("absent");

  amqp_url = broker.url(name, {.login = create_write_only_user()});
  expect_ok("exchange");
  broker.api("PUT", "permissions/" + name + "/" + name, R"({"configure": "^$", "write": "^$", "read": "^$"})");
  const Strings fix = shell_words(expect_finding(2, "exchange", {"set_permissions"}));
  broker.api("PUT", "permissions/" + name + "/" + name,
             R"({"configure": "^$", "read": "^$", "write": )" + json_string(fix.at(6)) + "}");
  expect_ok("exchange");
}

// A slot that `init` has no record of, so a faulty publication is a mistake and not a gap.
class Since15CheckPublication : public CheckTest {
 protected:
  Since15CheckPublication() : CheckTest({}, "pgoutput") {}

  void SetUp() override {
    sql("CREATE TABLE outbox (id int, event_type text, payload text) PARTITION BY HASH (id);"
        "CREATE TABLE part PARTITION OF outbox FOR VALUES WITH (MODULUS 1, REMAINDER 0)");
    sql("CREATE PUBLICATION " + slot + " WITH (publish = 'update')");
    sql("SELECT pg_create_logical_replication_slot('" + slot + "', 'pgoutput')");
    ASSERT_TRUE(exits(0, command({"init", "--only", "amqp"})));
    declare_queue(kQueue, "#");
  }
};

TEST_F(Since15CheckPublication, EachFixLeadsToTheNextUntilEventsFlow) {
  expect_refusal(2, "publication", {"absent", "--publication"}, {"--publication", "absent"});
  for (const char* cause : {"inserts", "partitions", "does not hold"}) apply(expect_refusal(2, "publication", {cause}));
  sql("ALTER PUBLICATION " + slot + " SET TABLE outbox WHERE (id > 5)");
  apply(expect_finding(0, "row_filter", {"id > 5"}));
  expect_ok("row_filter");
  sql("ALTER PUBLICATION " + slot + " SET TABLE outbox (id, event_type)");
  apply(expect_refusal(2, "publication", {"payload"}));
  expect_ok("publication");
  sql("INSERT INTO outbox VALUES (1, 'placed', '1')");
  EXPECT_EQ(numbers(drain()), Numbers{1});
}

}  // namespace
}  // namespace outbox::test
