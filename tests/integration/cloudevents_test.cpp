#include "tests/support/fixture.h"
#include "tests/support/json.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

using Members = std::map<std::string, std::string>;

const Strings kStructured = {"--format", "cloudevents"};
const Strings kBinary = {"--format", "cloudevents-binary"};
const std::string kTraceParent = "00-7d1c5e0a9b3f4c62a8e4f0d2b6c81935-3f9a1c7e5b2d8046-01";
const std::string kPayload = R"({ "b":1e3,  "a":12345678901234567890.10 })";

std::string violations(const std::string& event) { return schema_violations("cloudevent.schema.json", event); }

// The headers that start with `prefix`, as a JSON object without it.
std::string attributes_of(const Message& message, const std::string& prefix) {
  std::string members;
  for (const auto& [key, field] : message.headers) {
    if (!key.starts_with(prefix)) continue;
    members +=
        "," + json_string(key.substr(prefix.size())) + ":" + (field.kind == 'S' ? json_string(field.text) : field.text);
  }
  return "{" + members.erase(0, 1) + "}";
}

Strings bodies(const Messages& messages) {
  Strings all;
  for (const Message& message : messages) all.push_back(message.body);
  return all;
}

class CloudEvents : public RelayTest {
 protected:
  void write_traced_event() {
    init();
    sql("ALTER TABLE outbox ALTER payload TYPE json");
    id_ = insert_event(*this, 0,
                       {{"aggregate_id", R"('é"42')"},
                        {"payload", "'" + kPayload + "'"},
                        {"created_at", "'2024-02-29 13:00:00.25+01'"},
                        {"headers", R"('{"tracestate": "a=b", "traceparent": ")" + kTraceParent + R"("}')"}});
  }

  void expect_traced_event(const std::string& event, const std::string& source) {
    EXPECT_EQ(violations(event), "");
    const Members expected = {{"id", id_},          {"source", source},        {"type", "placed"},
                              {"subject", "é\"42"}, {"partitionkey", "é\"42"}, {"traceparent", kTraceParent},
                              {"tracestate", "a=b"}};
    for (const auto& [key, value] : expected) EXPECT_EQ(json_at(event, "/" + key), value) << key;
    EXPECT_TRUE(sql.holds("'" + json_at(event, "/time") + "'::timestamptz = '2024-02-29 12:00:00.25Z'"));
  }

  // Returns the bodies that `run` sends, which must be valid and the same from `replay` and `backfill`.
  Strings structured_bodies(const Strings& flags = {}) {
    const Messages messages = drain(kStructured + flags);
    for (const Message& message : messages) {
      EXPECT_EQ(violations(message.body), "");
      EXPECT_EQ(schema_violations("message.schema.json", to_json(message)), "");
      EXPECT_EQ(message.properties.at("content_type"), "application/cloudevents+json");
    }
    EXPECT_EQ(unmarked(deliver(Strings{"replay", "--from-lsn", "earliest"} + kStructured + flags)), messages);
    EXPECT_EQ(bodies(deliver(Strings{"backfill", "--all"} + kStructured + flags)), bodies(messages));
    return bodies(messages);
  }

 private:
  std::string id_;
};
FOR_EACH_PLUGIN(CloudEvents);

TEST_P(CloudEvents, StructuredModeEmbedsJsonUnchanged) {
  write_traced_event();
  const std::string event = structured_bodies().at(0);
  expect_traced_event(event, "/outbox-relay/" + slot + "/" + sql.value("SELECT source_id FROM outbox_relay.slots"));
  EXPECT_TRUE(mentions(event, {R"("data":)" + kPayload}));
  EXPECT_EQ(json_at(event, "/datacontenttype"), "application/json");
}

TEST_P(CloudEvents, BinaryModeLeavesTheBodyAlone) {
  write_traced_event();
  const Message message = drain(kBinary).at(0);
  expect_traced_event(attributes_of(message, "cloudEvents_"),
                      "/outbox-relay/" + slot + "/" + sql.value("SELECT source_id FROM outbox_relay.slots"));
  EXPECT_EQ(message.body, kPayload);
  EXPECT_EQ(message.properties.at("content_type"), "application/json");

  const Strings flags = kBinary + Strings{"--cloudevents-prefix", "ce-", "--cloudevents-source", "urn:shop:orders"};
  for (const Strings& verb : {Strings{"replay", "--from-lsn", "earliest"}, Strings{"backfill", "--all"}}) {
    const Message again = deliver(verb + flags).at(0);
    expect_traced_event(attributes_of(again, "ce-"), "urn:shop:orders");
    EXPECT_EQ(attributes_of(again, "cloudEvents_"), "{}");
    EXPECT_EQ(again.body, kPayload);
  }
}

TEST_P(CloudEvents, TextIsAStringUnlessItsTypeIsJson) {
  sql("CREATE TABLE outbox (id serial, type text, payload text, headers json)");
  init();
  sql(R"(INSERT INTO outbox (type, payload, headers) VALUES ('json', '[1,  2]', NULL), ('none', NULL, NULL),
         ('text', E'"a"\n\x01', '{"content_type": "text/csv"}'), ('broken', '[1,', NULL))");
  const Strings events = structured_bodies(kParkInvalid + Strings{"--content-type", "application/vnd.shop+json"});
  ASSERT_EQ(events.size(), 3U);
  EXPECT_TRUE(mentions(events[0], {R"("data":[1,  2])"}));
  EXPECT_EQ(json_at(events[1], "/type"), "none");
  EXPECT_FALSE(mentions(events[1], {R"("data)"}));
  EXPECT_EQ(json_at(events[2], "/data"), "\"a\"\n\x01");
  EXPECT_EQ(json_at(events[2], "/datacontenttype"), "text/csv");
  EXPECT_EQ(parked(*this), Strings{"4"});
}

TEST_P(CloudEvents, BytesAreBase64) {
  sql("CREATE TABLE outbox (id serial, type text, payload bytea)");
  init();
  sql(R"(INSERT INTO outbox (type, payload) SELECT 'blob', unnest(ARRAY['', '\x00', 'ab', '\xfbffbf']::bytea[]))");
  Strings encoded;
  for (const std::string& event : structured_bodies()) encoded.push_back(json_at(event, "/data_base64"));
  EXPECT_EQ(encoded, (Strings{"", "AA==", "YWI=", "+/+/"}));
}

TEST_P(CloudEvents, ALogicalMessageHasItsCommitTime) {
  const Strings flags = kStructured + Strings{"--message-prefix", "outbox", "--table", ""};
  init(flags);
  const std::string before = now();
  sql(R"(SELECT pg_logical_emit_message(true, 'outbox', '{"event_type": "paid", "payload": [1,  2]}'))");
  const std::string after = now();
  const std::string event = drain(flags).at(0).body;
  EXPECT_EQ(violations(event), "");
  EXPECT_TRUE(mentions(event, {R"("data":[1,  2])"}));
  EXPECT_TRUE(sql.holds("'" + json_at(event, "/time") + "'::timestamptz BETWEEN '" + before + "' AND '" + after + "'"));
}

TEST_P(CloudEvents, AreRefusedAtStartIfTheyCouldNotBeValid) {
  init();
  for (const Strings& format : {kStructured, kBinary}) {
    EXPECT_TRUE(exits(2, command(Strings{"run", "--drain", "--column", "event_type="} + format), {"event_type"}));
  }
  EXPECT_TRUE(exits(2, command(Strings{"run", "--drain", "--cloudevents-source", "my shop"} + kStructured),
                    {"cloudevents-source"}));
}

TEST(CloudEventSchema, RefusesWhatTheSpecificationForbids) {
  const auto event_with = [](Members members) {
    members.insert({{"specversion", R"("1.0")"}, {"id", R"("1")"}, {"source", R"("/a")"}, {"type", R"("t")"}});
    std::string text;
    for (const auto& [key, value] : members) text += "," + json_string(key) + ":" + value;
    return "{" + text.substr(1) + "}";
  };
  EXPECT_EQ(violations(event_with({})), "");
  EXPECT_NE(violations(R"({"specversion": "1.0", "id": "1", "source": "/a"})"), "");
  for (const Members& damage : std::vector<Members>{{{"specversion", R"("0.3")"}},
                                                    {{"id", "1"}},
                                                    {{"subject", R"("")"}},
                                                    {{"source", R"("my shop")"}},
                                                    {{"time", R"("2024-02-29 12:00:00+00")"}},
                                                    {{"partitionKey", R"("a")"}},
                                                    {{"nested", "{}"}},
                                                    {{"data_base64", R"("-_")"}},
                                                    {{"data", "1"}, {"data_base64", R"("AA==")"}}}) {
    EXPECT_NE(violations(event_with(damage)), "") << event_with(damage);
  }
}

}  // namespace
}  // namespace outbox::test
