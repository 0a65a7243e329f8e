// Properties, optional values, text headers and envelopes: the settings that fit a message to its consumer.
#include "tests/support/fixture.h"
#include "tests/support/json.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

Strings properties(const Strings& pairs) {
  Strings flags;
  for (const std::string& pair : pairs) flags = flags + Strings{"--property", pair};
  return flags;
}

class Shaping : public RelayTest {
 protected:
  void SetUp() override { init(); }
};
FOR_ONE_PLUGIN(Shaping);

TEST_P(Shaping, EveryPropertyCanBeSetAndBeatsTheRow) {
  const Strings flags =
      properties({"type={aggregate_type}.{event_type}", "correlation_id={aggregate_id}",
                  "reply_to={headers.answer.to?}", "content_type=application/vnd.shop+json", "content_encoding=utf-8",
                  "app_id=shop", "priority={headers.rank?}", "expiration=315360000000"});
  insert_event(*this, 1, {{"headers", R"('{"answer.to": "inbox", "rank": 255, "correlation_id": "own"}')"}});
  insert_event(*this, 2, {{"headers", R"('{"reply_to": "own", "rank": null}')"}});
  const Outcome dry_run = command(Strings{"replay", "--from-lsn", "earliest", "--dry-run"} + flags);
  const Messages messages = drain(flags);
  for (const auto& [property, value] : {std::pair{"type", "order.placed"},
                                        {"correlation_id", "1"},
                                        {"reply_to", "inbox"},
                                        {"content_type", "application/vnd.shop+json"},
                                        {"content_encoding", "utf-8"},
                                        {"app_id", "shop"},
                                        {"priority", "255"},
                                        {"expiration", "315360000000"}}) {
    EXPECT_EQ(messages.at(0).properties.at(property), value);
    EXPECT_EQ(json_at(lines(dry_run.out).at(0), std::string{"/"} + property), value);
  }
  EXPECT_FALSE(messages.at(1).properties.contains("reply_to") || messages.at(1).properties.contains("priority"));
  EXPECT_EQ(schema_violations("message.schema.json", to_json(messages[0])), "");
}

TEST_P(Shaping, AValueThatTheBrokerWouldRefuseIsInvalidBeforeItIsSent) {
  const Strings refused = {"priority=256",
                           "priority=-1",
                           "priority=high",
                           "expiration=315360000001",
                           "expiration=1.5",
                           "expiration=5s",
                           "reply_to=amq.rabbitmq.reply-to"};
  for (const std::string& pair : refused) {
    EXPECT_TRUE(exits(2, command({"run", "--property", pair}), {"--property", pair.substr(pair.find('=') + 1)}));
    insert_event(*this, 0,
                 {{"headers", "json_build_object('p_" + pair.substr(0, pair.find('=')) + "', '" +
                                  pair.substr(pair.find('=') + 1) + "')"}});
  }
  insert_for(*this, 2, 1);
  const Strings flags = properties(
      {"priority={headers.p_priority?}", "expiration={headers.p_expiration?}", "reply_to={headers.p_reply_to?}"});
  EXPECT_EQ(numbers(drain(flags + kParkInvalid)), Numbers{1});
  const Strings reasons = parked(*this, "reason");
  ASSERT_EQ(reasons.size(), refused.size());
  for (const std::string& reason : reasons) EXPECT_TRUE(mentions(reason, {"it is invalid: its ", "is not"}));
  EXPECT_TRUE(exits(2, command({"run", "--property", "user_id=me"}), {"user_id", "correlation_id"}));
}

TEST_P(Shaping, AnOptionalValueMayBeNullOrAbsent) {
  insert_event(*this, 1, {{"headers", R"('{"tenant": "forged"}')"}});
  sql("ALTER TABLE outbox ADD tenant text");
  insert_event(*this, 2);
  insert_event(*this, 3, {{"tenant", "'acme'"}});
  insert_event(*this, 4, {{"tenant", "''"}});
  const Messages messages = drain({"--header", "tenant=t-{tenant?}"});
  ASSERT_EQ(messages.size(), 4U);
  EXPECT_FALSE(messages[0].headers.contains("tenant") || messages[1].headers.contains("tenant"));
  EXPECT_EQ(messages[2].headers.at("tenant").text, "t-acme");
  EXPECT_EQ(messages[3].headers.at("tenant").text, "t-");

  insert_event(*this, 5);
  EXPECT_TRUE(exits(1, command({"run", "--drain", "--on-invalid", "hold", "--header", "tenant={tenant}"}),
                    {"is NULL", "{tenant?}"}));
  EXPECT_TRUE(exits(1, command({"run", "--drain", "--on-invalid", "hold", "--property", "app_id={headers.app}"}),
                    {"{headers.app?}"}));
  EXPECT_TRUE(exits(2, command({"run", "--routing-key", "{tenant?}"}), {"--routing-key cannot be left out"}));
}

TEST_P(Shaping, AColumnBeatsTheNewMeaningsOfItsName) {
  sql(R"(ALTER TABLE outbox ADD "paid?" boolean DEFAULT true, ADD "headers.x" text DEFAULT 'column')");
  insert_event(*this, 1, {{"headers", R"('{"x": "member", "y": {"deep": [1, 0.5, null, "z"]}, "region": "eu"}')"}});
  const Message message =
      drain({"--routing-key", "{paid?}.{headers.x}.{headers.region}", "--header", "z={headers.y}"}).at(0);
  EXPECT_EQ(message.routing_key, "true.column.eu");
  EXPECT_EQ(message.headers.at("z").text, R"({"deep":[1,0.5,null,"z"]})");
}

TEST_P(Shaping, TextHeadersAreAllStringsOursToo) {
  insert_event(*this, 1,
               {{"headers", R"('{"n": 1, "x": 0.5, "yes": true, "none": null, "list": [1, "a"], "s": "s"}')"}});
  const Message message = deliver({"replay", "--from-lsn", "earliest", "--text-headers"}).at(0);
  for (const auto& [header, text] : {std::pair{"n", "1"},
                                     {"x", "0.5"},
                                     {"yes", "true"},
                                     {"none", ""},
                                     {"list", R"([1,"a"])"},
                                     {"s", "s"},
                                     {"outbox_seq", "0"},
                                     {"outbox_replay", "true"}}) {
    EXPECT_EQ(message.headers.at(header), (Field{'S', text})) << header;
  }
  EXPECT_EQ(schema_violations("message.schema.json", to_json(message)), "");
}

TEST_P(Shaping, AnEnvelopeEmbedsThePayloadAndEscapesTheRest) {
  const std::string envelope =
      R"({"pattern": "{event_type}", "data": "{payload}", "v": 1.10, "{{t}}": ["{headers.t?}"]})";
  const auto expected = [](const std::string& pattern, const std::string& data) {
    return R"({"pattern": )" + pattern + R"(, "data": )" + data + R"(, "v": 1.10, "{t}": [null]})";
  };
  sql("ALTER TABLE outbox ALTER payload TYPE json, ALTER payload DROP NOT NULL");
  insert_event(*this, 0, {{"event_type", R"(E'a"\\\n{payload}')"}, {"payload", R"('{"b": 1.000,  "a": 1e400}')"}});
  insert_event(*this, 0, {{"payload", "NULL"}});
  sql("ALTER TABLE outbox ALTER payload TYPE text");
  insert_event(*this, 0, {{"payload", R"('say "hi"')"}});
  sql("ALTER TABLE outbox ALTER payload TYPE bytea USING NULL");
  insert_event(*this, 0, {{"payload", R"('\x00ff')"}});
  Strings bodies;
  for (const Message& message : drain({"--envelope", envelope})) {
    bodies.push_back(message.body);
    EXPECT_EQ(message.properties.at("content_type"), "application/json");
  }
  EXPECT_EQ(bodies,
            (Strings{expected(R"("a\"\\\n{payload}")", R"({"b": 1.000,  "a": 1e400})"), expected(R"("placed")", "null"),
                     expected(R"("placed")", R"("say \"hi\"")"), expected(R"("placed")", R"("AP8=")")}));
  EXPECT_TRUE(exits(2, command({"run", "--envelope", R"({"data": {payload}})"}), {"--envelope", "double quotes"}));
  EXPECT_TRUE(exits(2, command({"run", "--envelope", R"(["{paylod}"])"}), {"--envelope", "paylod"}));
}

TEST_P(Shaping, ACloudEventFollowsThePropertyTheSourceAndTheEnvelope) {
  insert_event(*this, 1, {{"aggregate_id", "'é 100%/a%20b'"}});
  const std::string body =
      drain({"--format", "cloudevents", "--property", "type={aggregate_type}.{event_type}", "--cloudevents-source",
             "https://shop.example/{aggregate_id}", "--envelope", R"(["{payload}"])"})
          .at(0)
          .body;
  EXPECT_EQ(json_at(body, "/type"), "order.placed");
  EXPECT_EQ(json_at(body, "/source"), "https://shop.example/%C3%A9%20100%25/a%20b");
  EXPECT_EQ(json_at(body, "/data"), "[1]");
  EXPECT_EQ(schema_violations("cloudevent.schema.json", body), "");
}

}  // namespace
}  // namespace outbox::test
