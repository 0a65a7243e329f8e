// Runs the examples of docs/writing-events.md as they are written.
#include "tests/support/fixture.h"
#include "tests/support/json.h"
#include "tests/support/manual.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

std::string example(const std::string& text) { return documented_block("writing-events.md", text); }

class WritingEvents : public RelayTest {
 protected:
  // Runs the shell block that contains `text` from the project's top folder, against this sandbox. Returns its output.
  std::string follow(const std::string& text) {
    const std::string prelude = R"(cd "$PROJECT"
      outbox-relay() { "$RELAY" "$@" --postgres "$DB" --amqp "$AMQP" --slot "$SLOT"; }
      psql() { "$PSQL" --no-psqlrc "$@"; }
    )";
    const Outcome outcome =
        Process({"bash", "-euc", prelude + example(text)},
                {std::string("PROJECT=") + OUTBOX_SOURCE_DIR, "RELAY=" + relay_binary(),
                 "PSQL=" + Postgres::program("psql"), "DB=" + postgres.url(name), "AMQP=" + amqp_url, "SLOT=" + slot,
                 "RELAY_ROLE=" + name, "APP_ROLE=" + name, "OUTBOX_RELAY_PLUGIN=" + plugin})
            .wait();
    EXPECT_TRUE(exits(0, outcome)) << text;
    return outcome.out;
  }

  static testing::AssertionResult is_denied(Sql& session, const std::string& statement) {
    try {
      session(statement);
    } catch (const std::exception& error) {
      return mentions(error.what(), {"permission denied"});
    }
    return testing::AssertionFailure() << "allowed: " << statement;
  }
};
FOR_EACH_PLUGIN(WritingEvents);

TEST_P(WritingEvents, DryRunsShowTheExamplesWithoutABroker) {
  Proxy watched(broker.port());
  amqp_url = broker.url(name, {.port = watched.port()});
  follow("init --only postgres");
  EXPECT_EQ(sql.value(slot_query("plugin")), plugin);
  sql("CREATE TABLE orders (id int, status text)");
  sql(example("UPDATE orders"));
  sql(example("traceparent"));
  for (const char* verb : {"outbox-relay replay", "outbox-relay backfill"}) {
    const Strings printed = lines(follow(verb));
    ASSERT_EQ(printed.size(), 2U) << verb;
    EXPECT_EQ(json_at(printed[0], "/routing_key"), "order.paid");
    EXPECT_EQ(json_at(printed[0], "/body"), R"({"total": 1999})");
    EXPECT_EQ(json_at(printed[1], "/correlation_id"), "checkout-7");
    EXPECT_TRUE(json_at(printed[1], "/headers/traceparent").starts_with("00-7d1c"));
  }
  sql(R"(UPDATE outbox SET headers = '{"CC": []}')");
  EXPECT_TRUE(exits(1, command({"backfill", "--all", "--dry-run"}), {"CC"}));
  EXPECT_EQ(watched.connections(), 0U);
}

// One role plays both the application and the relay.
TEST_P(WritingEvents, TheRevokeAndGrantsLeaveEachRoleWhatItNeeds) {
  const Strings flags = {"--message-prefix", "outbox", "--table", ""};
  init(flags);
  postgres_url = postgres.url(name, {create_role("LOGIN REPLICATION")});
  Sql role(postgres_url);
  const auto emit_directly = [](const std::string& type) {
    return "SELECT pg_logical_emit_message(true, 'other', ''::" + type + ")";
  };
  role(emit_directly("text"));

  follow("REVOKE EXECUTE");
  sql(read_file(OUTBOX_SOURCE_DIR "/schemas/emit.sql"));
  EXPECT_TRUE(is_denied(role, example("SELECT outbox_emit")));
  follow("APP_ROLE");
  const std::string id = role.value(example("SELECT outbox_emit"));
  for (const char* type : {"text", "bytea"}) EXPECT_TRUE(is_denied(role, emit_directly(type)));

  const Messages messages = drain(flags);
  ASSERT_EQ(messages.size(), 1U);
  EXPECT_EQ(messages[0].id(), id);
  EXPECT_EQ(messages[0].properties.at("correlation_id"), "checkout-7");
  EXPECT_EQ(unmarked(deliver(Strings{"replay", "--from-lsn", "earliest"} + flags)), messages);
}

}  // namespace
}  // namespace outbox::test
