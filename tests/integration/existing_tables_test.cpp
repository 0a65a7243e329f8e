// Outbox tables as libraries and teams make them.
#include "tests/support/fixture.h"
#include "tests/support/json.h"
#include "tests/support/manual.h"

namespace outbox::test {
namespace {

const std::string kId = "0b9f8c1e-5c1d-4f0a-9a3b-2d6e7f801234";
const std::string kLeapDay = "1709208000";  // 2024-02-29 12:00 UTC
const Strings kEfTable = {"--table", R"("OutboxMessages")"};

class ExistingTable : public RelayTest {
 protected:
  // Sets up for the table as it is. Both `init` and `check` must print `mapping`.
  void adopt(const Strings& flags, const std::string& mapping) {
    EXPECT_TRUE(exits(0, command(Strings{"init", "--plugin", plugin, "--queue", "events=#"} + flags), {mapping}));
    EXPECT_TRUE(mentions(command(Strings{"check"} + flags).out, {mapping}));
  }

  Message relay_row(const std::string& insert_statement, const Strings& flags) {
    sql(insert_statement);
    const Messages messages = drain(flags);
    EXPECT_EQ(messages.size(), 1U);
    EXPECT_EQ(schema_violations("message.schema.json", to_json(messages.at(0))), "");
    return messages.at(0);
  }
};
FOR_EACH_PLUGIN(ExistingTable);

TEST_P(ExistingTable, Debezium) {
  sql("CREATE TABLE outbox (id uuid PRIMARY KEY, aggregatetype varchar(255) NOT NULL, "
      "aggregateid varchar(255) NOT NULL, type varchar(255) NOT NULL, payload jsonb)");
  adopt({}, "id=id, aggregate_type=aggregatetype, aggregate_id=aggregateid, event_type=type, payload=payload");
  const std::string insert_and_delete =
      "INSERT INTO outbox VALUES ('" + kId + R"(', 'Order', '42', 'Created', '{"a": 1}'); DELETE FROM outbox)";
  const Message message = relay_row(insert_and_delete, {});
  EXPECT_EQ(message.id(), kId);
  EXPECT_EQ(message.routing_key, "Order.Created");
  EXPECT_EQ(message.headers.at("aggregate_id").text, "42");
  EXPECT_EQ(message.body, R"({"a": 1})");

  const TempDir dir;
  const std::string file = dir.write("relay.toml", documented_block("migrating.md", "[header]"));
  const Message familiar = relay_row(insert_and_delete, {"--config", file});
  EXPECT_EQ(familiar.routing_key, "outbox.event.Order");
  EXPECT_EQ(familiar.headers.at("id").text, kId);
}

TEST_P(ExistingTable, EfCoreWithAProcessedTime) {
  sql(R"(CREATE TABLE "OutboxMessages" ("Id" uuid PRIMARY KEY, "Type" text NOT NULL, "Content" text NOT NULL,
         "OccurredOnUtc" timestamptz NOT NULL, "ProcessedOnUtc" timestamptz, "Error" text))");
  adopt(kEfTable, "id=Id, event_type=Type, payload=Content, created_at=OccurredOnUtc, dispatched_at=ProcessedOnUtc");
  const Message message = relay_row(
      R"(INSERT INTO "OutboxMessages" VALUES (')" + kId + R"(', 'Shop.OrderPaid', '{"A":1}', '2024-02-29 13:00+01'))",
      kEfTable + kMark);
  EXPECT_EQ(message.id(), kId);
  EXPECT_EQ(message.routing_key, "Shop.OrderPaid");
  EXPECT_EQ(message.body, R"({"A":1})");
  EXPECT_EQ(message.properties.at("timestamp"), kLeapDay);
  EXPECT_TRUE(sql.holds(R"(SELECT "ProcessedOnUtc" > "OccurredOnUtc" AND "Error" IS NULL FROM "OutboxMessages")"));
  EXPECT_EQ(drain(kEfTable + kMark), Messages{}) << "marking is no event";
}

TEST_P(ExistingTable, EfCoreWithADispatchedFlag) {
  sql(R"(CREATE TABLE "OutboxMessages" ("Id" uuid PRIMARY KEY, "AggregateId" uuid NOT NULL,
         "EventType" varchar(200) NOT NULL, "Payload" text NOT NULL, "CreatedUtc" timestamp NOT NULL,
         "Dispatched" boolean NOT NULL);
         INSERT INTO "OutboxMessages" VALUES (gen_random_uuid(), gen_random_uuid(), 'Older', '', now(), false))");
  adopt(kEfTable,
        "id=Id, aggregate_id=AggregateId, event_type=EventType, payload=Payload, created_at=CreatedUtc, "
        "dispatched_at=Dispatched");
  const Message message = relay_row(R"(INSERT INTO "OutboxMessages" VALUES (gen_random_uuid(), ')" + kId +
                                        "', 'OrderPaid', '{}', '2024-02-29 12:00', false)",
                                    kEfTable + kMark);
  EXPECT_EQ(message.routing_key, "OrderPaid");
  EXPECT_EQ(message.headers.at("aggregate_id").text, kId);
  EXPECT_EQ(message.properties.at("timestamp"), kLeapDay);
  EXPECT_EQ(sql(R"(SELECT "Id" FROM "OutboxMessages" WHERE "Dispatched")"), Strings{message.id()});
}

TEST_P(ExistingTable, PgTransactionalOutbox) {
  sql("CREATE TABLE outbox (id uuid PRIMARY KEY, aggregate_type text NOT NULL, aggregate_id text NOT NULL, "
      "message_type text NOT NULL, segment text, concurrency text NOT NULL DEFAULT 'sequential', "
      "payload jsonb NOT NULL, metadata jsonb, locked_until timestamptz NOT NULL DEFAULT to_timestamp(0), "
      "created_at timestamptz NOT NULL DEFAULT clock_timestamp(), processed_at timestamptz, abandoned_at timestamptz, "
      "started_attempts smallint NOT NULL DEFAULT 0, finished_attempts smallint NOT NULL DEFAULT 0)");
  adopt(
      {},
      "event_type=message_type, payload=payload, headers=metadata, created_at=created_at, dispatched_at=processed_at");
  const Message message =
      relay_row("INSERT INTO outbox (id, aggregate_type, aggregate_id, message_type, payload, metadata) VALUES ('" +
                    kId + R"(', 'movie', '7', 'created', '[1]', '{"version": 2}'))",
                {});
  EXPECT_EQ(message.id(), kId);
  EXPECT_EQ(message.routing_key, "movie.created");
  EXPECT_EQ(message.body, "[1]");
  EXPECT_EQ(message.headers, (decltype(message.headers){{"aggregate_type", {'S', "movie"}},
                                                        {"aggregate_id", {'S', "7"}},
                                                        {"version", {'l', "2"}},
                                                        {"outbox_bucket", {'S', "6"}},
                                                        {"outbox_lsn", {'S', message.lsn()}},
                                                        {"outbox_seq", {'l', "0"}}}));
}

TEST_P(ExistingTable, WithItsOwnRoutesAndABinaryPayload) {
  sql("CREATE TABLE outbox (id bigserial PRIMARY KEY, exchange text, routing_key text, payload bytea)");
  const Outcome refusal = command({"init", "--plugin", plugin});
  ASSERT_TRUE(exits(2, refusal, {"routing_key"}));
  const Strings flags = shell_words(after_last("route by it with ", refusal.err));
  ASSERT_TRUE(exits(0, command({"init", "--only", "amqp", "--queue", "events=a.b"})));
  ASSERT_TRUE(exits(0, command(Strings{"init", "--plugin", plugin} + flags), {"id=id, payload=payload"}));
  sql(R"(INSERT INTO outbox VALUES (DEFAULT, 'outbox', 'a.b', '\x00ff0a'), (DEFAULT, '', 'events', ''))");
  Strings seen;
  for (const Message& message : drain(flags)) {
    seen = seen + Strings{message.id(), message.exchange, message.routing_key, message.body};
  }
  EXPECT_EQ(seen, (Strings{"1", "outbox", "a.b", std::string("\0\xff\n", 3), "2", "", "events", ""}));
}

TEST_P(ExistingTable, TwoCandidatesForARoleAreRefusedWithTheFlagThatChooses) {
  sql("CREATE TABLE outbox (type text, body text, content text)");
  const Outcome refusal = command({"init", "--plugin", plugin});
  ASSERT_TRUE(exits(2, refusal, {"body", "content", "--column payload="}));
  EXPECT_EQ(slots(), Strings{});
  const Strings advice = shell_words(after_last("such as ", refusal.err));
  adopt(advice, "payload=body");
  EXPECT_TRUE(exits(2, command({"run"}), {"body", "content", "--column payload="}));
  EXPECT_EQ(relay_row("INSERT INTO outbox VALUES ('paid', 'chosen', 'other')", advice).body, "chosen");
}

TEST_P(ExistingTable, AColumnOfTheWrongTypeForItsRoleIsRefused) {
  sql("CREATE TABLE outbox (payload oid, headers bytea, note text)");
  EXPECT_TRUE(exits(2, command({"init", "--column", "payload=note"}), {"--column headers="}));
  EXPECT_TRUE(exits(2, command({"init", "--column", "headers="}), {"large object"}));
}

TEST_P(ExistingTable, NoPayloadIsRefusedWithTheColumnsToChooseFrom) {
  sql("CREATE TABLE outbox (type text, document text)");
  EXPECT_TRUE(exits(2, command({"init", "--plugin", plugin}), {"type", "document", "--column payload="}));
  EXPECT_TRUE(exits(2, command({"init", "--column", "payload=docment"}), {"docment", "document"}));
  const Strings flags = {"--column", "payload=document"};
  adopt(flags, "payload=document");
  EXPECT_EQ(relay_row("INSERT INTO outbox VALUES ('paid', 'text')", flags).body, "text");
}

}  // namespace
}  // namespace outbox::test
