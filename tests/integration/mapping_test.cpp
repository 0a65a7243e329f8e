#include "tests/support/fixture.h"
#include "tests/support/json.h"

namespace outbox::test {
namespace {

using Headers = std::map<std::string, Field>;
using Properties = std::map<std::string, std::string>;

class Mapping : public RelayTest {
 protected:
  // Drains, expecting one message that fits the published schema.
  Message only_message(const Strings& flags = {}) {
    const Messages messages = drain(flags);
    EXPECT_EQ(messages.size(), 1U);
    EXPECT_EQ(schema_violations("message.schema.json", to_json(messages.at(0))), "");
    return messages.at(0);
  }

  void set_database_defaults(const Strings& settings) {
    for (const std::string& setting : settings) sql("ALTER DATABASE " + name + " SET " + setting);
  }
};
FOR_EACH_PLUGIN(Mapping);

TEST_P(Mapping, EachColumnFillsItsRole) {
  init();
  sql(R"(INSERT INTO outbox VALUES ('0b9f8c1e-5c1d-4f0a-9a3b-2d6e7f801234', 'order', '42', 'placed',
         '{"total": 12345678901234567890.10}',
         '{"correlation_id": "c-1", "reply_to": "answers", "content_type": "application/vnd.order+json"}',
         '2024-02-29 12:00:00.25+00'))");
  const Message message = only_message();
  EXPECT_EQ(message.exchange, "outbox");
  EXPECT_EQ(message.routing_key, "order.placed");
  EXPECT_EQ(message.body, R"({"total": 12345678901234567890.10})");
  EXPECT_EQ(message.properties, (Properties{{"message_id", "0b9f8c1e-5c1d-4f0a-9a3b-2d6e7f801234"},
                                            {"type", "placed"},
                                            {"timestamp", "1709208000"},
                                            {"delivery_mode", "2"},
                                            {"correlation_id", "c-1"},
                                            {"reply_to", "answers"},
                                            {"content_type", "application/vnd.order+json"}}));
  EXPECT_EQ(message.headers, (Headers{{"aggregate_type", {'S', "order"}},
                                      {"aggregate_id", {'S', "42"}},
                                      {"correlation_id", {'S', "c-1"}},
                                      {"reply_to", {'S', "answers"}},
                                      {"content_type", {'S', "application/vnd.order+json"}},
                                      {"outbox_bucket", {'S', "13"}},
                                      {"outbox_lsn", {'S', message.lsn()}},
                                      {"outbox_seq", {'l', "0"}}}));
}

TEST_P(Mapping, HeadersKeepTheirJsonTypes) {
  init();
  sql(R"(INSERT INTO outbox (aggregate_type, aggregate_id, event_type, headers) VALUES ('a', 'b', 'c',
         '{"s": "7", "i": 9007199254740993, "d": 1.5, "b": true, "n": null, "a": [1, "x"], "o": {"k": false}}'))");
  const Message message = only_message();
  const Headers expected = {
      {"s", {'S', "7"}},    {"i", {'l', "9007199254740993"}}, {"d", {'d', "1.5"}},           {"b", {'t', "true"}},
      {"n", {'V', "null"}}, {"a", {'A', R"([1,"x"])"}},       {"o", {'F', R"({"k":false})"}}};
  for (const auto& [key, field] : expected) EXPECT_EQ(message.headers.at(key), field) << key;
  EXPECT_EQ(message.body, "");
  EXPECT_EQ(message.properties.at("content_type"), "application/json");
}

TEST_P(Mapping, TheSchemaRefusesADamagedMessage) {
  init();
  insert();
  Message message = only_message();
  message.headers.at("outbox_seq") = {'S', "first"};
  EXPECT_TRUE(mentions(schema_violations("message.schema.json", to_json(message)), {"outbox_seq"}));
}

TEST_P(Mapping, APayloadColumnIsEnough) {
  sql("CREATE TABLE outbox (payload text)");
  const Strings flags = {"--routing-key", "fixed"};
  init(flags);
  const std::int64_t began = sql.number("SELECT floor(extract(epoch FROM now()))");
  const std::uint64_t before = parse_lsn(wal_lsn());
  sql("INSERT INTO outbox VALUES ('1'), ('2')");
  const std::uint64_t after = parse_lsn(wal_lsn());
  const Messages messages = drain(flags);
  ASSERT_EQ(numbers(messages), range(1, 2));
  const std::string lsn = messages[0].lsn();
  EXPECT_TRUE(before < parse_lsn(lsn) && parse_lsn(lsn) < after) << lsn;
  EXPECT_EQ(messages[0].id(), lsn + "-0");
  EXPECT_EQ(messages[1].id(), lsn + "-1");
  EXPECT_EQ(without_buckets(messages)[1].headers, (Headers{{"outbox_lsn", {'S', lsn}}, {"outbox_seq", {'l', "1"}}}));
  EXPECT_EQ(messages[1].properties.at("content_type"), "text/plain");
  const std::int64_t timestamp = std::stoll(messages[1].properties.at("timestamp"));
  EXPECT_TRUE(began <= timestamp && timestamp <= sql.number("SELECT ceil(extract(epoch FROM now()))")) << timestamp;
  EXPECT_EQ(schema_violations("message.schema.json", to_json(messages[1])), "");
}

TEST_P(Mapping, QuotedNamesAndRenamedColumnsWork) {
  const std::string table = R"("My, App's"."Out.box ""*\")";
  sql(R"(CREATE SCHEMA "My, App's"; CREATE TABLE )" + table +
      R"( ("Key" bigint, "Kind" text, "The Body" json, aggregate_id int, region text))");
  const Strings flags = {"--table", table,      "--publication",   R"(It's "Ours")", "--column",
                         "id=Key",  "--column", "event_type=Kind", "--column",       "payload=The Body"};
  init(flags);
  sql("INSERT INTO " + table + R"( VALUES (9007199254740993, 'paid', '{ "b":1,  "a":1e3 }', NULL, 'eu'))");
  const Message message = only_message(flags);
  EXPECT_EQ(message.id(), "9007199254740993");
  EXPECT_EQ(message.routing_key, "paid");
  EXPECT_EQ(message.body, R"({ "b":1,  "a":1e3 })");
  EXPECT_FALSE(message.headers.contains("aggregate_id"));
}

TEST_P(Mapping, TemplatesChooseTheExchangeAndRoutingKey) {
  init();
  sql("ALTER TABLE outbox ADD target text DEFAULT 'outbox', ADD queue text DEFAULT 'events'");
  insert();
  EXPECT_EQ(only_message({"--exchange", "{target}", "--routing-key", "{queue}.{aggregate_id}"}).routing_key,
            "events.1");
  insert();
  EXPECT_EQ(only_message({"--exchange", "", "--routing-key", "{queue}"}).exchange, "");
}

TEST_P(Mapping, TextArrivesByteForByte) {
  sql("CREATE TABLE outbox (event_type text, payload text)");
  init();
  set_database_defaults({"client_encoding = LATIN1"});
  const std::string body = "\"\\ \x01\t\n\x7f é 日本 🙂" + std::string(1'000'000, 'x');
  sql("INSERT INTO outbox VALUES ('créé', $$" + body + "$$)");
  const Message message = only_message();
  EXPECT_TRUE(message.body == body);
  EXPECT_EQ(message.routing_key, "créé");
}

TEST_P(Mapping, DatabaseAndRoleSettingsChangeNothing) {
  sql("CREATE TABLE outbox (payload bytea, created_at timestamptz, span interval, ratio float8)");
  const Strings flags = {"--routing-key", "{created_at}|{span}|{ratio}"};
  init(flags);
  set_database_defaults({"bytea_output = escape", "DateStyle = 'German, DMY'", "extra_float_digits = -10"});
  postgres_url = postgres.url(name, {create_role("LOGIN REPLICATION")});
  sql("ALTER ROLE " + name + " SET TimeZone = 'Asia/Kathmandu'; ALTER ROLE " + name + " SET IntervalStyle = iso_8601");
  sql(R"(INSERT INTO outbox VALUES ('\x00ff5c7841', '2024-02-03 04:05:06+00', '1 day', 0.123456789012))");
  const Message message = only_message(flags);
  EXPECT_EQ(message.body, std::string("\0\xff\\xA", 5));
  EXPECT_EQ(message.routing_key, "2024-02-03 04:05:06+00|1 day|0.123456789012");
  EXPECT_EQ(message.properties.at("timestamp"), "1706933106");
  EXPECT_EQ(message.properties.at("content_type"), "application/octet-stream");
}

TEST_P(Mapping, ColumnsMayChangeWhileABacklogWaits) {
  init();
  for (const char* change : {"ADD extra int DEFAULT 7", "DROP headers", "DROP event_type, ADD event_type text",
                             "DROP payload, ADD payload jsonb", "DROP extra"}) {
    insert();
    sql(std::string("ALTER TABLE outbox ") + change);
  }
  insert();
  const Messages messages = drain();
  EXPECT_EQ(numbers(messages), range(1, 6));
  for (const Message& message : messages) EXPECT_EQ(message.routing_key, "order.placed");
}

TEST_P(Mapping, GivesTheSameMessagesAsPgoutput) {
  sql("CREATE DOMAIN blob AS bytea; CREATE TABLE outbox (id numeric, aggregate_id bigint, payload blob, "
      "headers json, paid boolean, tags text[])");
  const Strings flags = {"--routing-key", "{paid}.{tags}"};
  init(flags);
  slot = name + "_reference";
  ASSERT_TRUE(exits(0, command(Strings{"init", "--plugin", "pgoutput"} + flags)));
  sql(R"(INSERT INTO outbox VALUES (123456789012345678901234.50, -1, '\x00ff', '{"é": "\n"}', true, '{a,"b c"}'),
                                   (1e-7, NULL, NULL, NULL, false, '{}'), (3, 0, '', '{}', true, '{NULL}'))");
  const Messages reference = drain(flags);
  ASSERT_EQ(reference.size(), 3U);
  EXPECT_EQ(reference[0].body, std::string("\0\xff", 2));
  slot = name;
  EXPECT_EQ(drain(flags), reference);
}

class Latin1Database : public RelayTest {
 protected:
  Latin1Database() : RelayTest({.encoding = "LATIN1"}) {}
};
FOR_EACH_PLUGIN(Latin1Database);

TEST_P(Latin1Database, IsServedByPgoutputOnly) {
  if (plugin == "wal2json") {
    EXPECT_TRUE(exits(2, command({"init", "--plugin", plugin}), {"UTF8", "pgoutput"}));
  }
  ASSERT_TRUE(exits(0, command({"init", "--queue", "events=#"}), {"pgoutput"}));
  insert(1, "créé");
  EXPECT_EQ(drain().at(0).routing_key, "order.créé");
  if (plugin == "wal2json") {
    slot = name + "_theirs";
    sql("SELECT pg_create_logical_replication_slot('" + slot + "', 'wal2json')");
    EXPECT_TRUE(exits(2, command({"run"}), {"UTF8", "pgoutput"}));
  }
}

}  // namespace
}  // namespace outbox::test
