// What the relay posts to an HTTP endpoint, and the settings for that.
#include "tests/support/collector.h"
#include "tests/support/json.h"
#include "tests/support/manual.h"
#include "tests/support/monitor.h"
#include "tests/support/parking.h"
#include "tests/support/webhook_fixture.h"

namespace outbox::test {
namespace {

class HttpRequests : public WebhookTest {
 protected:
  WebRequest replayed(const Strings& flags) {
    EXPECT_TRUE(exits(0, command(Strings{"replay", "--from-lsn", "earliest"} + flags)));
    return hook.requests().back();
  }

  Strings for_topic(const std::string& path, const std::string& key = kTopicKey) {
    hook.answer_with(event_grid);
    destination = {"--http-url", hook.origin() + path};
    return {"--http-header-file", "aeg-sas-key=" + files.write("key", key + "\r\n")};
  }
};

TEST_F(HttpRequests, AStructuredEventHasWhatABrokerGetsAndTheHeadersToo) {
  insert_event(*this, 7, traced());
  const Message event = posted().at(0);
  const WebRequest request = hook.requests().at(0);
  destination.clear();
  const std::string line = command({"replay", "--from-lsn", "earliest", "--dry-run", "--format", "cloudevents"}).out;
  const std::string for_broker = json_at(line, "/body");

  EXPECT_EQ(request.header("content-type"), "application/cloudevents+json; charset=utf-8");
  EXPECT_EQ(request.body, for_broker.substr(0, for_broker.size() - 1) +
                              R"(,"aggregatetype":"order","aggregateid":"1","outboxlsn":")" +
                              json_at(line, "/headers/outbox_lsn") + R"(","outboxseq":0})");
  EXPECT_EQ(event.headers.at("traceparent").text, kSampled);
  EXPECT_EQ(schema_violations("cloudevent.schema.json", request.body), "");
}

TEST_F(HttpRequests, BinaryAndRawCarryTheSameAttributesInHeaders) {
  const std::string id =
      insert_event(*this, 7, {{"aggregate_id", "'Zoë \"1\" 5%'"}, {"headers", R"('{"Tenant-ID": 4}')"}});
  const std::string encoded = "Zo%C3%AB%20%221%22%205%25";

  const WebRequest binary = replayed({"--format", "cloudevents-binary"});
  const WebRequest raw = replayed({"--format", "raw", "--envelope", R"({"got": "{payload}"})"});

  EXPECT_EQ(binary.body, "7");
  EXPECT_EQ(raw.body, R"({"got": 7})");
  using Headers = std::map<std::string, std::string>;
  for (const auto& [header, value] : Headers{{"content-type", "application/json"},
                                             {"ce-id", id},
                                             {"ce-specversion", "1.0"},
                                             {"ce-subject", encoded},
                                             {"ce-tenantid", "4"},
                                             {"ce-outboxreplay", "true"}})
    EXPECT_EQ(binary.header(header), value) << header;
  for (const auto& [header, value] : Headers{{"content-type", "application/json"},
                                             {"idempotency-key", id},
                                             {"event-type", "placed"},
                                             {"event-aggregateid", encoded},
                                             {"event-tenantid", "4"},
                                             {"event-outboxreplay", "true"}})
    EXPECT_EQ(raw.header(header), value) << header;
}

TEST_F(HttpRequests, NoRowBreaksAHeaderOrSetsOneOfHttp) {
  insert_event(*this, 1,
               {{"headers", R"('{"Host": "elsewhere", "Authorization": "mine", "a\r\nb": "c\r\nInjected: 1"}')"},
                {"event_type", R"(E'x\r\nInjected: 1')"}});
  const std::string bad = insert_event(*this, 2, {{"headers", R"('{"content_type": "a/b\r\nInjected: 1"}')"}});

  EXPECT_EQ(numbers(posted(kParkInvalid + Strings{"--format", "raw"})), Numbers{1});

  const WebRequest request = hook.requests().at(0);
  EXPECT_EQ(request.header("host"), "127.0.0.1:" + std::to_string(hook.port()));
  EXPECT_EQ(request.header("authorization") + request.header("injected"), "");
  EXPECT_EQ(request.header("event-host"), "elsewhere");
  EXPECT_EQ(request.header("event-type"), "x%0D%0AInjected:%201");
  EXPECT_EQ(request.header("event-outboxheaders"), R"({%22a\r\nb%22:%22c\r\nInjected:%201%22})");
  EXPECT_EQ(parked(*this), Strings{bad});
}

TEST_F(HttpRequests, AnEventNeedsNothingThatOnlyRoutingDoes) {
  sql("ALTER TABLE outbox ALTER aggregate_type DROP NOT NULL, ADD routing_key text");
  insert_event(*this, 1, {{"aggregate_type", "NULL"}, {"event_type", "repeat('t', 300)"}});

  EXPECT_EQ(posted({"--format", "raw"}).at(0).headers.at("type").text, std::string(300, 't'));
}

TEST_F(HttpRequests, BatchesKeepTheirLimitsOnOneConnectionAndNeverWait) {
  insert(500);
  start({"--http-batch", "40", "--http-max-request-size", "10000"});
  EXPECT_EQ(numbers(hook.take(500)), range(1, 500));
  insert();
  EXPECT_EQ(numbers(hook.take(1)), Numbers{501});

  std::size_t largest = 0;
  for (const WebRequest& request : hook.requests()) {
    EXPECT_EQ(request.header("content-type"), "application/cloudevents-batch+json; charset=utf-8");
    largest = std::max(largest, request.body.size());
  }
  EXPECT_GT(largest, 9500U);
  EXPECT_LE(largest, 10000U);
  EXPECT_EQ(hook.connections(), 2U);  // the first only shows that the endpoint is there
}

TEST_F(HttpRequests, ASecretIsReadAgainWhenItsFileChangesAndIsNeverShown) {
  const Collector collector;
  const Monitor monitor;
  hook.answer_with([](const WebRequest& request) {
    if (request.header("authorization") != "Bearer new-secret") return WebReply{.status = 401, .body = request.target};
    return WebReply{.status = request.body.find("\"data\":2") == std::string::npos ? 200 : 400,
                    .body = request.header("authorization")};
  });
  destination = {"--http-url",         hook.origin() + "/path-secret?code=query-secret",
                 "--http-header",      "X-Key=flag-secret",
                 "--http-header-file", "Authorization=" + files.write("token", "Bearer old-secret\n")};
  Process& relay = spawn(Strings{"run"} + kParkInvalid + monitor.flags(), exporting_to(collector.port()));
  for (const int body : range(1, 3)) insert_for(*this, body, body, "placed", traced());
  relay.wait_for_log("holding message");
  monitor.wait_for_readiness(503, "status 401; check the key");
  std::string shown = monitor.get("/readyz").body;
  EXPECT_TRUE(exits_without(2, command({"check"}), {"-secret"}));

  files.write("token", "Bearer new-secret\n");

  EXPECT_EQ(numbers(hook.take(2)), (Numbers{1, 3}));
  EXPECT_EQ(hook.requests().back().header("x-key"), "flag-secret");
  const std::string span = collector.wait_for_spans(1).at(0);
  EXPECT_EQ(attributes(span).at("messaging.destination.name"), hook.origin());
  EXPECT_EQ(attributes(span).at("server.address"), "127.0.0.1");
  wait_until_confirmed();
  shown += span + parked(*this, "reason").at(0) + relay.err() + monitor.get("/metrics").body;
  EXPECT_TRUE(mentions(shown, {"status 401", "status 400", "http_requests_total"}));
  EXPECT_FALSE(mentions(shown, {"-secret"}));
  EXPECT_TRUE(exits_without(0, command({"backfill", "--all", "--dry-run"}), {"-secret"}));
  monitor.wait_for(R"(http_requests_total{status="2xx"})", 2);
  EXPECT_EQ(monitor[R"(reconnects_total{server="http"})"], 0);
}

TEST_F(HttpRequests, ATokenWithoutASchemeBecomesABearerToken) {
  insert();
  const auto sent_for = [&](const std::string& header, const std::string& content) {
    return replayed({"--http-header-file", header + "=" + files.write("token", content)}).header("authorization");
  };
  EXPECT_EQ(sent_for("Authorization", "eyJ.a-b_c=="), "Bearer eyJ.a-b_c==");
  EXPECT_EQ(sent_for("authorization", "\xEF\xBB\xBF token \r\n"), "Bearer token");
  EXPECT_EQ(sent_for("Authorization", "Basic YTpi\n"), "Basic YTpi");
  EXPECT_EQ(replayed({"--http-header", "Authorization=key"}).header("authorization"), "key");
  for (const char* content : {"", "Bearer \n"})
    EXPECT_TRUE(exits(2, run_drain({"--http-header-file", "Authorization=" + files.write("token", content)}),
                      {"does not hold"}));
}

TEST_F(HttpRequests, EachKeySignsTheIdTheTimeAndTheBody) {
  insert();
  const Strings keys = {std::string(24, 'a'), std::string(25, 'b')};
  const std::string file = files.write(
      "keys", "whsec_YWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFh\r\nYmJiYmJiYmJiYmJiYmJiYmJiYmJiYmJiYg\r\n");  // no padding

  const WebRequest request = replayed({"--http-signing-key-file", file, "--id-prefix", "a.b:"});

  EXPECT_EQ(request.header("webhook-id"), "a%2Eb:" + id_of(1));
  const std::string content = files.write(
      "content", request.header("webhook-id") + "." + request.header("webhook-timestamp") + "." + request.body);
  const auto signed_by = [&](const std::string& key) {
    return "v1," +
           lines(Process({"bash", "-c", "openssl dgst -sha256 -binary -hmac " + key + " " + content + " | base64"})
                     .wait()
                     .out)
               .at(0);
  };
  EXPECT_EQ(request.header("webhook-signature"), signed_by(keys[0]) + " " + signed_by(keys[1]));
  EXPECT_TRUE(
      exits(2, run_drain({"--http-signing-key-file", files.write("short", "whsec_c2hvcnQ=")}), {"openssl rand"}));
}

TEST_F(HttpRequests, TlsIsVerifiedBothWays) {
  const Authority authority;
  const Identity client = authority.issue("relay");
  Webhook secure(WebTls{authority.issue("hook", "IP:127.0.0.1"), authority.certificate()});
  Webhook misnamed(WebTls{authority.issue("hook", "DNS:elsewhere.invalid")});
  const Strings trusting = {"--http-ca", authority.certificate()};
  const Strings both = trusting + Strings{"--http-cert", client.certificate, "--http-key", client.key};
  insert();

  destination = misnamed.flags(misnamed.port());
  EXPECT_TRUE(exits(2, run_drain(trusting), {"TLS with the endpoint", "--http-ca"}));
  destination = secure.flags(secure.port());
  EXPECT_TRUE(exits(2, run_drain(), {"TLS with the endpoint"}));
  EXPECT_TRUE(exits(2, run_drain(trusting), {"--http-cert"}));
  EXPECT_EQ(command(Strings{"check"} + trusting).status, 2);
  EXPECT_TRUE(exits(0, command(Strings{"check"} + both), {"verified its certificate"}));
  EXPECT_TRUE(exits(0, run_drain(both)));
  EXPECT_EQ(numbers(secure.take_all()), Numbers{1});
  EXPECT_EQ(misnamed.request_count(), 0U);
}

TEST_F(HttpRequests, EventGridTakesEachFormThatItDocuments) {
  insert_event(*this, 1, {{"headers", R"('{"a_header_with_a_very_long_name": 1, "Tenant": "7"}')"}});
  const std::vector<std::pair<std::string, Strings>> ways = {{kCustomTopic, {}},
                                                             {kCustomTopic, {"--http-batch", "10"}},
                                                             {kNamespaceTopic, {}},
                                                             {kNamespaceTopic, {"--http-batch", "10"}},
                                                             {kNamespaceTopic, {"--format", "cloudevents-binary"}}};

  for (const auto& [topic, flags] : ways) {
    replayed(for_topic(topic) + flags);
    EXPECT_EQ(numbers(hook.take_all()), Numbers{1}) << topic;
  }
}

TEST_F(HttpRequests, TheManualsSettingsReachEventGridAndItsRefusalOfALargeBatchLosesNothing) {
  sql(kInsertEvents + "SELECT 'order', n, 'placed', to_jsonb(n || repeat(' ', 50000)) FROM generate_series(1, 100) n");
  std::string settings = documented_block("http.md", "eventgrid.azure.net/api/events");
  settings.replace(settings.find("/run/secrets/topic-key"), 22, files.write("key", kTopicKey));
  for_topic(kNamespaceTopic);

  EXPECT_EQ(numbers(posted({"--config", files.write("relay.toml", settings), "--http-max-request-size", "4MB"})),
            range(1, 100));
  EXPECT_GT(hook.requests().at(0).body.size() + hook.requests().at(1).body.size(), 1U << 20);
}

TEST_F(HttpRequests, CheckTriesTheKeyAndThePathWithoutAnEvent) {
  const auto check = [&](const Strings& flags) { return command(Strings{"check"} + flags); };
  EXPECT_TRUE(exits(0, check({}), {"OPTIONS got status 200"}));
  EXPECT_TRUE(exits(0, check(for_topic(kCustomTopic)), {"not refused"}));
  const Outcome wrong_key = check(for_topic(kCustomTopic, "other"));
  const Outcome wrong_topic = check(for_topic("/topics/other:publish?api-version=2024-06-01"));

  EXPECT_EQ(wrong_key.status, 2);
  EXPECT_TRUE(mentions(wrong_key.out, {"status 401", "--http-header-file"}));
  EXPECT_TRUE(mentions(wrong_topic.out, {"status 410", "the path"}));
  EXPECT_EQ(hook.take_all(), Messages{});
}

TEST_F(HttpRequests, ASettingThatCannotApplyIsRefused) {
  const std::vector<std::pair<Strings, std::string>> cases = {
      {{"run", "--amqp", amqp_url}, "two destinations"},
      {{"run", "--exchange", "x"}, "--exchange does not apply"},
      {{"run", "--on-unroutable", "park"}, "--on-unroutable does not apply"},
      {{"init", "--queue", "a=#"}, "--queue does not apply"},
      {{"init", "--only", "amqp"}, "nothing to set up"},
      {{"run", "--config", files.write("a.toml", "[[outbox]]\ntable = 'outbox'\nrouting_key = 'x'")}, "does not apply"},
      {{"run", "--http-batch", "2", "--format", "raw"}, "--http-batch needs"},
      {{"run", "--http-ca", "ca.pem"}, "https://"},
      {{"run", "--http-header", "Content-Length=1"}, "sets header Content-Length itself"},
      {{"run", "--http-header", "Authorization: Bearer a-secret=="}, "NAME=VALUE"},
      {{"run", "--http-header", "X=a-secret\nY: 1"}, "one line"},
      {{"run", "--http-header-file", "X=" + files.path() + "/missing"}, "cannot read"}};
  for (const auto& [arguments, cause] : cases) {
    const Outcome outcome = command(arguments);
    EXPECT_TRUE(exits(2, outcome, {cause}));
    EXPECT_FALSE(mentions(outcome.err, {"a-secret"}));
  }
  for (const std::string url : {"ftp://127.0.0.1/a-secret", "127.0.0.1/a-secret", "http://me:12/a-secret@127.0.0.1/"}) {
    destination = {"--http-url", url};
    const Outcome outcome = command({"tail"});
    EXPECT_TRUE(exits(2, outcome, {"not an http://"}));
    EXPECT_FALSE(mentions(outcome.err, {"a-secret"}));
  }
  destination.clear();
  EXPECT_TRUE(exits(2, command({"run", "--http-batch", "2"}), {"add --http-url"}));
}

}  // namespace
}  // namespace outbox::test
