#include <fnmatch.h>

#include "tests/support/fixture.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

class Settings : public SandboxTest {
 protected:
  std::string config(const std::string& toml) { return dir_.write("relay.toml", toml); }

  std::string routing_key_with(const Strings& flags, const Strings& env = {}) {
    insert();
    EXPECT_TRUE(exits(0, command(Strings{"run", "--drain"} + flags, env)));
    return take_all().at(0).routing_key;
  }

 private:
  TempDir dir_;
};

TEST(Help, ListsTheVerbsWithExamples) {
  EXPECT_TRUE(exits(0, Process({relay_binary(), "--help"}).wait(), {"init", "run", "status", "Examples"}));
  EXPECT_TRUE(exits(0, Process({relay_binary(), "run", "--help"}).wait(), {"--drain", "--routing-key"}));
}

TEST(Help, VersionGoesToStdout) {
  const Outcome outcome = Process({relay_binary(), "--version"}).wait();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(fnmatch("*[0-9].[0-9]*.[0-9]*", outcome.out.c_str(), 0), 0) << outcome.out;
}

TEST_F(Settings, FlagBeatsEnvironmentBeatsFile) {
  init();
  const Strings file = {"--config", config("routing-key = 'from.file'\n")};
  const Strings env = {"OUTBOX_RELAY_ROUTING_KEY=from.env"};
  EXPECT_EQ(routing_key_with(file), "from.file");
  EXPECT_EQ(routing_key_with(file, env), "from.env");
  EXPECT_EQ(routing_key_with(file + Strings{"--routing-key", "from.flag"}, env), "from.flag");
}

TEST_F(Settings, OneFileServesEveryVerb) {
  slot.clear();
  const Strings file = {"--config", config("slot = '" + name + "'\nrouting-key = 'key'\nmax-in-flight = 10\n")};
  init(file);
  EXPECT_EQ(routing_key_with(file), "key");
  EXPECT_TRUE(exits(0, command(Strings{"status"} + file), {name}));
}

TEST_F(Settings, LibpqVariablesFillInTheConnection) {
  init();
  create_role("LOGIN REPLICATION");
  postgres_url = "host=127.0.0.1 port=" + std::to_string(postgres.port());
  EXPECT_EQ(routing_key_with({}, {"PGDATABASE=" + name, "PGUSER=" + name, "PGPASSWORD=role-secret"}), "order.placed");
}

TEST_F(Settings, MistypedNamesAreRefusedByName) {
  EXPECT_TRUE(exits(2, command({"rnu"}), {"rnu"}));
  EXPECT_TRUE(exits(2, command({"run", "--routing-kye", "x"}), {"--routing-kye"}));
  EXPECT_TRUE(exits(2, command({"run", "--config", config("exchnage = 'x'\n")}), {"exchnage"}));
  EXPECT_TRUE(exits(2, command({"run"}, {"OUTBOX_RELAY_EXCHNAGE=x"}), {"OUTBOX_RELAY_EXCHNAGE"}));
}

TEST_F(Settings, OnlyTheVerbRunWaitsAfterAMistake) {
  const Strings waits = {"OUTBOX_RELAY_ON_FATAL=wait"};
  EXPECT_TRUE(exits(2, command({"init", "--slot", "run", "--bogus"}, waits), {"--bogus"}));
  EXPECT_TRUE(exits(2, command({"parked", "add", "run", "--bogus"}, waits), {"--bogus"}));
  EXPECT_TRUE(exits(2, command({"--slto", "run", "status"}, waits), {"--slto"}));
  EXPECT_TRUE(exits(2, command({"help", "run", "--bogus"}, waits), {"--bogus"}));
  EXPECT_TRUE(exits(2, command({"run", "--help", "--bogus"}, waits), {"--bogus"}));
  EXPECT_TRUE(exits(2, command({"--bogus", "init", "run"}, waits), {"--bogus"}));
  for (const Strings& arguments : {Strings{"--bogus", "run", "--lisen", ":9"}, Strings{"--bogus", "value", "run"}}) {
    Process& relay = spawn(arguments, waits);
    relay.wait_for_log("waiting until that is mended");
    EXPECT_TRUE(exits(0, relay.stop(), {"--bogus"}));
  }
}

TEST_F(Settings, ServiceLinksPassButNoOtherVariableThatEndsInPort) {
  init();
  EXPECT_TRUE(
      exits(0, command({"status"}, {"OUTBOX_RELAY_PORT=tcp://10.0.0.1:9464", "OUTBOX_RELAY_SERVICE_PORT=9464"})));
  EXPECT_TRUE(exits(2, command({"status"}, {"OUTBOX_RELAY_TRANSPORT=amqp"}), {"OUTBOX_RELAY_TRANSPORT"}));
}

TEST_F(Settings, MistypedValuesAreRefusedByName) {
  init();
  EXPECT_TRUE(exits(2, command({"init", "--plugin", "wal2jsno"}), {"plugin", "wal2jsno"}));
  EXPECT_TRUE(exits(2, command({"init", "--queue", "orders"}), {"queue"}));
  EXPECT_TRUE(exits(2, command({"run", "--grace-period", "soon"}), {"grace-period", "soon"}));
  EXPECT_TRUE(exits(2, command({"run", "--max-in-flight", "0"}), {"max-in-flight"}));
  EXPECT_TRUE(exits(2, command({"run", "--column", "paylaod=body"}), {"paylaod"}));
  EXPECT_TRUE(exits(2, command({"run", "--routing-key", "{event_tpye}"}), {"event_tpye"}));
  EXPECT_TRUE(exits(2, command({"run"}, {"OUTBOX_RELAY_HEARTBEAT=often"}), {"often"}));
  EXPECT_TRUE(exits(2, command({"run", "--config", config("slot = = 1")}), {"relay.toml"}));
  EXPECT_TRUE(exits(2, command({"run", "--config", config("") + ".absent"}), {"relay.toml.absent"}));
}

TEST_F(Settings, MissingThingsAreRefusedByName) {
  init();
  EXPECT_TRUE(exits(2, command({"run", "--table", "no_such_table"}), {"no_such_table"}));
  amqp_url = broker.url("no_such_vhost");
  EXPECT_TRUE(exits(2, command({"run"}), {"no_such_vhost"}));
  amqp_url = broker.url(name);
  postgres_url = postgres.url("no_such_database");
  EXPECT_TRUE(exits(2, command({"run"}), {"no_such_database"}));
}

TEST_F(Settings, PasswordsStayOutOfErrors) {
  init();
  const Route wrong = {.login = "admin:hunter2"};
  const std::string pairs = "host=127.0.0.1 user=admin password=hunter2 port=" + std::to_string(postgres.port());
  for (const auto& [database, vhost] : std::vector<std::pair<std::string, std::string>>{
           {postgres.url(name, wrong), amqp_url},
           {postgres.url(name, {.login = "admin:hunter2%zz"}), amqp_url},
           {postgres.url(name, wrong) + "?no_such_option=1", amqp_url},
           {pairs, amqp_url},
           {postgres_url, broker.url(name, wrong)},
           {postgres_url, broker.url(name, {.login = "admin:hunter2%zz"})},
       }) {
    postgres_url = database;
    amqp_url = vhost;
    const Outcome outcome = command({"run"});
    EXPECT_TRUE(exits(2, outcome));
    EXPECT_FALSE(mentions(outcome.out + outcome.err, {"hunter2"}));
  }
}

TEST_F(Settings, PasswordsStayOutOfLogs) {
  init();
  Proxy proxy(broker.port());
  postgres_url = postgres.url(name, {create_role("LOGIN REPLICATION")});
  amqp_url = broker.url(name, {create_write_only_user(), proxy.port()});
  Process& relay = start();
  proxy.cut();
  relay.wait_for_log("connected to RabbitMQ", 2);
  EXPECT_TRUE(exits_without(0, relay.stop(), {"-secret"}));
}

}  // namespace
}  // namespace outbox::test
