#include "tests/support/fixture.h"
#include "tests/support/json.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

const Strings kBesideTheTable = {"--message-prefix", "outbox"};
const Strings kWithoutATable = kBesideTheTable + Strings{"--table", ""};
const Strings kReplayAll = {"replay", "--from-lsn", "earliest"};

class LogicalMessages : public RelayTest {
 protected:
  explicit LogicalMessages(const SandboxOptions& options = {}) : RelayTest(options) {
    sql(read_file(OUTBOX_SOURCE_DIR "/schemas/emit.sql"));
  }

  // Returns the id.
  std::string emit(int body) {
    return sql.value("SELECT outbox_emit('order', '1', 'placed', '" + std::to_string(body) + "')");
  }
  // `content` is an SQL expression.
  void emit_raw(const std::string& content, const std::string& first_arguments = "true, 'outbox'") {
    sql("SELECT pg_logical_emit_message(" + first_arguments + ", " + content + ")");
  }
};
FOR_EACH_PLUGIN(LogicalMessages);

TEST_P(LogicalMessages, NeedNoTable) {
  init(kWithoutATable);
  EXPECT_TRUE(sql.holds("to_regclass('outbox') IS NULL"));
  const std::string payload = R"({ "b":1e3,  "a":"\u00e9 é \" },\\", "b": [12345678901234567890.10] })";
  const std::string id = sql.value("SELECT outbox_emit('order', '4\"2', 'paid', '" + payload + R"(', '{"n": 1}'))");
  sql("SELECT outbox_emit('order', NULL, 'voided', NULL, id => 'mine')");
  const Messages messages = drain(kWithoutATable);
  ASSERT_EQ(messages.size(), 2U);
  EXPECT_EQ(schema_violations("message.schema.json", to_json(messages[0])), "");
  EXPECT_EQ(messages[0].id(), sql.value("SELECT '" + id + "'::uuid"));
  EXPECT_EQ(messages[0].routing_key, "order.paid");
  EXPECT_EQ(messages[0].body, payload);
  EXPECT_EQ(messages[0].properties.at("content_type"), "application/json");
  EXPECT_EQ(messages[0].headers.at("aggregate_id").text, "4\"2");
  EXPECT_EQ(messages[0].headers.at("n"), (Field{'l', "1"}));
  EXPECT_EQ(messages[1].id(), "mine");
  EXPECT_EQ(messages[1].body, "");
  EXPECT_EQ(unmarked(deliver(kReplayAll + kWithoutATable)), messages);
}

TEST_P(LogicalMessages, KeepTheirPlaceAmongRowsAndInReplays) {
  init(kBesideTheTable);
  Process& relay = start(kBesideTheTable + Strings{"--after-confirm", "delete"});
  sql("BEGIN");
  emit(1);
  insert_event(*this, 2);
  emit(3);
  sql("COMMIT");
  insert_event(*this, 4);
  emit(5);
  const Messages messages = take(5);
  EXPECT_EQ(numbers(messages), range(1, 5));
  EXPECT_EQ(messages[2].seq(), 2);
  EXPECT_EQ(messages[2].lsn(), messages[0].lsn());
  EXPECT_NE(messages[2].id(), messages[0].id());
  wait_until_confirmed();
  EXPECT_EQ(rows(), Numbers{});
  EXPECT_TRUE(exits(0, relay.stop()));
  EXPECT_EQ(unmarked(deliver(kReplayAll + kBesideTheTable)), messages);
}

TEST_P(LogicalMessages, AreNotPassedOverForAForgottenFlag) {
  init(kBesideTheTable);
  emit(1);
  EXPECT_TRUE(exits(2, command({"run", "--drain"}), {"--message-prefix"}));
  EXPECT_TRUE(exits(2, command({"init"}), {"--message-prefix"}));
  EXPECT_EQ(numbers(drain(kBesideTheTable)), Numbers{1});
}

TEST_P(LogicalMessages, TakeTheNamesThatColumnsMayHaveAndHalfAnEmoji) {
  init(kWithoutATable);
  emit_raw(R"('{"Id": "x", "aggregateType": "order", "type": "paid", "data": 1, "payload": "\ud83d"}')");
  const Message message = drain(kWithoutATable).at(0);
  EXPECT_EQ((Strings{message.id(), message.routing_key, message.body}), (Strings{"x", "order.paid", R"("\ud83d")"}));
  emit_raw(R"('{"id": "\ud83d", "payload": 1}')");
  EXPECT_TRUE(exits(1, command(Strings{"run", "--drain"} + kWithoutATable + kHold), {"not a readable JSON object"}));
}

TEST_P(LogicalMessages, AreOffByDefault) {
  init();
  emit(1);
  insert_event(*this, 2);
  EXPECT_EQ(numbers(drain()), Numbers{2});
  EXPECT_EQ(numbers(deliver(kReplayAll + kBesideTheTable)), range(1, 2));
  EXPECT_TRUE(exits(2, command({"run", "--table", ""}), {"--message-prefix"}));
}

TEST_P(LogicalMessages, CountOnlyIfCommittedTransactionalAndOfThePrefix) {
  init(kWithoutATable);
  const std::string stray = R"('{"event_type": "stray", "payload": -1}')";
  sql("BEGIN");
  emit(-2);
  emit_raw(stray, "false, 'outbox'");
  sql("ROLLBACK; BEGIN");
  emit(1);
  sql("SAVEPOINT attempt");
  emit(-3);
  sql("ROLLBACK TO attempt");
  for (const char* other : {"false, 'outbox'", "true, 'outbox2'", "true, 'OUTBOX'", "true, 'outbox_relay'"}) {
    emit_raw(stray, other);
  }
  emit_raw(R"('\xff00fe'::bytea)", "true, 'foreign'");
  emit(2);
  sql("COMMIT");
  const Messages messages = drain(kWithoutATable);
  ASSERT_EQ(numbers(messages), range(1, 2));
  EXPECT_EQ(messages[1].seq(), 1);
}

TEST_P(LogicalMessages, WrittenByHandNeedNoIdAndMayCarryMoreMembers) {
  const Strings flags = kWithoutATable + Strings{"--routing-key", "{region}.{aggregate_id}"};
  init(flags);
  emit_raw(R"('{"payload": "text", "region": "eu", "aggregate_id": 42, "created_at": "2024-02-29T13:00:00+01:00"}')");
  const Message message = drain(flags).at(0);
  EXPECT_EQ(message.id(), message.lsn() + "-0");
  EXPECT_EQ(message.routing_key, "eu.42");
  EXPECT_EQ(message.body, R"("text")");
  EXPECT_EQ(message.properties.at("timestamp"), "1709208000");
}

TEST_P(LogicalMessages, AMalformedOneIsHeldUntilItIsParked) {
  init(kWithoutATable);
  emit_raw("'not JSON'");
  emit(1);
  Process& relay = start(kWithoutATable + kFrequentChecks + kHold);
  relay.wait_for_log("holding message");
  EXPECT_EQ(depth(), 0U);
  const Strings remedy = suggested_words(after_last("parked add", relay.err()));
  ASSERT_TRUE(exits(0, command({"parked", "add", remedy.back()})));
  EXPECT_EQ(numbers(take(1)), Numbers{1});
  EXPECT_TRUE(mentions(parked(*this, "fields").at(0), {"not JSON"}));
}

TEST_P(LogicalMessages, MalformedAndBinaryOnesAreParkedOnce) {
  init(kWithoutATable);
  const Strings contents = {"''",
                            "'[1]'",
                            "'{}'",
                            R"('{"payload": 1')",
                            R"('{"id": "no payload"}')",
                            R"('{"payload": 1, "payload": 2}')",
                            R"('{"payload": 1, "headers": [1]}')",
                            R"('\xff00fe'::bytea)",
                            R"('\x00'::bytea)",
                            R"('{"payload": "\351"}'::bytea)"};
  for (const std::string& content : contents) emit_raw(content);
  emit(1);
  EXPECT_EQ(numbers(drain(kWithoutATable + kParkInvalid)), Numbers{1});
  const Strings ids = parked(*this);
  EXPECT_EQ(ids.size(), contents.size());
  EXPECT_EQ(numbers(deliver(kReplayAll + kWithoutATable + kParkInvalid)), Numbers{1});
  EXPECT_EQ(parked(*this), ids);
}

TEST_P(LogicalMessages, AParkedOneIsRetriedAsItWas) {
  init_for_placed_only(*this);
  const std::string id = sql.value(R"(SELECT outbox_emit('order', '1', 'paid', '{ "b":1,  "a":2 }', '{"n": 1}'))");
  EXPECT_EQ(drain(kBesideTheTable + kParkUnroutable), Messages{});
  ASSERT_EQ(parked(*this), Strings{id});
  declare_queue(kQueue, "order.paid");
  const Messages retried = deliver(Strings{"parked", "retry", id} + kBesideTheTable);
  const Message original = unmarked(deliver(kReplayAll + kBesideTheTable)).at(0);
  EXPECT_EQ(retried.at(0).body, R"({ "b":1,  "a":2 })");
  EXPECT_EQ(retried.at(0).properties, original.properties);
  EXPECT_EQ(retried.at(0).headers.at("n"), (Field{'l', "1"}));
  EXPECT_EQ(parked(*this), Strings{});
}

// wal2json refuses such a database.
class Latin1Messages : public LogicalMessages {
 protected:
  Latin1Messages() : LogicalMessages({.encoding = "LATIN1"}) {}
};
INSTANTIATE_TEST_SUITE_P(, Latin1Messages, testing::Values("pgoutput"), [](const auto& test) { return test.param; });

TEST_P(Latin1Messages, ArriveAsUtf8) {
  init(kWithoutATable);
  ASSERT_EQ(sql.number("SELECT octet_length('é')"), 1);
  sql(R"(SELECT outbox_emit('order', '1', 'créé', '"déjà"'))");
  const Message message = drain(kWithoutATable).at(0);
  EXPECT_EQ(message.routing_key, "order.créé");
  EXPECT_EQ(message.body, R"("déjà")");
}

}  // namespace
}  // namespace outbox::test
