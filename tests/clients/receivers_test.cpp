// The relay's HTTP requests, beside the libraries of CloudEvents, Standard Webhooks and Azure.
#include "tests/clients/recipe.h"
#include "tests/support/json.h"
#include "tests/support/parking.h"
#include "tests/support/webhook_fixture.h"

namespace outbox::test {
namespace {

class Receivers : public WebhookTest {
 protected:
  void SetUp() override {
    insert_event(*this, 1,
                 {{"id", "'" + kEventId + "'"},
                  {"aggregate_id", "'Zoë 5%'"},
                  {"payload", "'" + kOrder + "'"},
                  {"headers", R"('{"Tenant-ID": 7, "note": null}')"},
                  {"created_at", "'2026-01-31T08:15:59.123456Z'"}});
  }

  WebRequest replayed(const Strings& flags) {
    EXPECT_TRUE(exits(0, command(Strings{"replay", "--from-lsn", "earliest"} + flags)));
    return hook.requests().back();
  }
};

TEST_F(Receivers, TheSdksVerifyAndParseAllThreeModes) {
  const std::string key = "whsec_YWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFh";
  for (const Strings& mode : {Strings{}, Strings{"--format", "cloudevents-binary"}, Strings{"--http-batch", "10"}}) {
    const WebRequest request = replayed(mode + Strings{"--http-signing-key-file", files.write("key", key)});
    std::string headers;
    for (const auto& [header, value] : request.headers)
      headers += (headers.empty() ? "{" : ",") + json_string(header) + ":" + json_string(value);
    const auto receive = [&](const std::string& body) {
      return Process(python("webhook_receiver.py") + Strings{key, headers + "}", body}).wait();
    };

    const Outcome received = receive(request.body);

    ASSERT_TRUE(exits(0, received));
    for (const auto& [pointer, value] :
         std::map<std::string, std::string>{{"/id", kEventId},
                                            {"/type", "placed"},
                                            {"/subject", "Zoë 5%"},
                                            {"/time", "2026-01-31 08:15:59.123456+00:00"},
                                            {"/tenantid", "7"},
                                            {"/outboxheaders", R"({"note":null})"},
                                            {"/data/total", "1999"}})
      EXPECT_EQ(json_at(received.out, pointer), value);
    EXPECT_TRUE(exits(1, receive(request.body + " "), {"WebhookVerificationError"}));
  }
}

TEST_F(Receivers, AzuresSdkSendsTheSameRequestForTheSameEvent) {
  hook.answer_with(event_grid);
  for (const bool in_namespace : {false, true}) {
    const std::string key = in_namespace ? "Authorization=SharedAccessKey " + kTopicKey : "aeg-sas-key=" + kTopicKey;
    destination = {"--http-url", hook.origin() + (in_namespace ? kNamespaceTopic : kCustomTopic)};
    const WebRequest ours = replayed({"--http-batch", "10", "--http-header", key});

    const Strings arguments = {hook.origin() + (in_namespace ? "" : "/api/events"), kTopicKey,
                               in_namespace ? "orders" : "", json_at(ours.body, "/0")};
    ASSERT_TRUE(exits(0, Process(python("event_grid_publisher.py") + arguments).wait()));

    const WebRequest theirs = hook.requests().back();
    EXPECT_TRUE(mentions(theirs.header("user-agent"), {"azsdk"}));
    EXPECT_EQ(ours.method + ours.target, theirs.method + theirs.target);
    for (const std::string header : {"content-type", "aeg-sas-key", "authorization"})
      EXPECT_EQ(ours.header(header), theirs.header(header));
    EXPECT_EQ(json_at(ours.body, ""), json_at(theirs.body, ""));
  }
}

}  // namespace
}  // namespace outbox::test
