// Values of a row in --http-url and --http-header.
#include "tests/support/parking.h"
#include "tests/support/tenants.h"
#include "tests/support/webhook_fixture.h"

namespace outbox::test {
namespace {

class HttpTemplates : public WebhookTest {
 protected:
  void post_to(const std::string& target) { destination = {"--http-url", hook.origin() + target}; }

  std::string insert_with_key(int body, const std::string& literal) {
    return insert_event(*this, body, {{"aggregate_id", literal}});
  }

  Strings targets() const {
    Strings all;
    for (const WebRequest& request : hook.requests()) all.push_back(request.target);
    return all;
  }
};

TEST_F(HttpTemplates, AValueStaysInItsPlaceInThePathTheQueryAndAHeader) {
  insert_with_key(1, R"(E'../a?b=c&d#e@f\\%2F+ë,;\r\nInjected: 1')");
  post_to("/orders/{aggregate_id}/{{x}}?key={aggregate_id}&from={schema}.{table}");
  const std::string encoded = "..%2Fa%3Fb%3Dc%26d%23e%40f%5C%252F%2B%C3%AB%2C%3B%0D%0AInjected%3A%201";

  EXPECT_EQ(numbers(posted({"--http-header", "X-Key=key {aggregate_id}", "--http-header", R"(X-Json={{"a": 1}})"})),
            Numbers{1});

  const WebRequest request = hook.requests().at(0);
  EXPECT_EQ(request.target, "/orders/" + encoded + "/{x}?key=" + encoded + "&from=public.outbox");
  EXPECT_EQ(request.header("x-key"), R"(key ../a?b=c&d#e@f\%252F+%C3%AB%2C%3B%0D%0AInjected:%201)");
  EXPECT_EQ(request.header("x-json"), R"({"a": 1})");
  EXPECT_EQ(request.header("injected"), "");
}

TEST_F(HttpTemplates, AValueThatCannotBeASegmentMakesItsEventInvalid) {
  sql("ALTER TABLE outbox ALTER aggregate_id DROP NOT NULL");
  Strings invalid;
  for (const char* key : {"'..'", "'.'", "''", "NULL", "repeat('x', 70000)"})
    invalid.push_back(insert_with_key(0, key));
  insert_with_key(1, "'...'");
  post_to("/path-secret/{aggregate_id}/events");

  EXPECT_EQ(numbers(posted()), Numbers{1});

  EXPECT_EQ(targets(), Strings{"/path-secret/.../events"});
  EXPECT_EQ(parked(*this), invalid);
  const Strings reasons = parked(*this, "reason");
  EXPECT_TRUE(mentions(reasons.at(0), {"--http-url", "another path"}));
  EXPECT_TRUE(mentions(reasons.at(3), {"is NULL, and --http-url needs it"}));

  post_to("/events?key={aggregate_id}");
  EXPECT_TRUE(exits(0, command({"parked", "retry", invalid.at(0), invalid.at(2)})));
  EXPECT_EQ(targets(), (Strings{"/path-secret/.../events", "/events?key=..", "/events?key="}));
}

TEST_F(HttpTemplates, AHeaderCanBeEmptyOrLeftOut) {
  insert_event(*this, 1, {{"headers", R"('{"Tenant-ID": ""}')"}});
  insert_event(*this, 2);

  posted({"--http-header", "X-Tenant={headers.Tenant-ID?}"});

  EXPECT_TRUE(hook.requests().at(0).headers.contains("x-tenant"));
  EXPECT_FALSE(hook.requests().at(1).headers.contains("x-tenant"));
}

TEST_F(HttpTemplates, ABatchHoldsOnlyEventsThatRenderAlike) {
  sql(kInsertEvents + "SELECT 'order', n / 20, 't' || n / 10 % 2, to_jsonb(n) FROM generate_series(0, 199) n");
  post_to("/{aggregate_id}");

  EXPECT_EQ(numbers(posted({"--http-batch", "100", "--http-header", "X-Type={event_type}"})), range(0, 199));

  for (const WebRequest& request : hook.requests()) {
    for (const int number : numbers(events_in(request))) {
      EXPECT_EQ(request.target, "/" + std::to_string(number / 20));
      EXPECT_EQ(request.header("x-type"), "t" + std::to_string(number / 10 % 2));
    }
  }
  EXPECT_LT(hook.request_count(), 100U);
}

TEST_F(HttpTemplates, ATenantWhosePathIsMissingHoldsUpNoOther) {
  for (const char* tenant : {"a", "b"}) create_tenant(*this, tenant);
  post_to("/{schema}");
  init(kTenants + Strings{"--table", "outbox"});
  hook.answer_with([](const WebRequest& request) { return WebReply{request.target == "/tenant_a" ? 404 : 200}; });
  sql(into_tenant("a", 1) + into_tenant("b", 2) + into_tenant("a", 3) + into_tenant("b", 4));

  start(kTenants + Strings{"--table", "outbox"});

  EXPECT_EQ(numbers(hook.take(2)), (Numbers{2, 4}));
  wait_until_deferred(*this, 2);
  hook.recover();
  EXPECT_EQ(numbers(hook.take(2)), (Numbers{1, 3}));
  EXPECT_EQ(targets().back(), "/tenant_a");
}

TEST_F(HttpTemplates, NorDoesOneWhoseLoginFailsOrWhosePathHasMoved) {
  hook.answer_with([](const WebRequest& request) { return WebReply{std::stoi(request.header("x-tenant"))}; });
  for (const int status : {401, 200, 308, 202}) insert_for(*this, status, status);

  start({"--http-header", "X-Tenant={aggregate_id}"});

  EXPECT_EQ(numbers(hook.take(2)), (Numbers{200, 202}));
}

TEST_F(HttpTemplates, CheckStillTriesTheCredentialsBesideAHeaderThatIsATemplate) {
  hook.answer_with({401});
  EXPECT_EQ(command({"check", "--http-header", "X-Type={event_type}"}).status, 2);
  EXPECT_EQ(command({"check", "--http-header", "Authorization=Key {schema}"}).status, 0);
}

TEST_F(HttpTemplates, CheckAndADryRunSendNothingAndShowNoSecret) {
  insert();
  post_to("/a-secret/{aggregate_id}");
  const Strings header = {"--http-header", "X-Key=a-secret {aggregate_id}"};

  const Outcome check = command(Strings{"check"} + header);

  EXPECT_TRUE(exits(0, check, {"only an event can prove them"}));
  EXPECT_TRUE(exits_without(0, check, {"a-secret"}));
  EXPECT_TRUE(exits_without(0, command(Strings{"backfill", "--all", "--dry-run"} + header), {"a-secret"}));
  EXPECT_EQ(hook.request_count(), 0U);
}

TEST_F(HttpTemplates, WhatCannotBeFilledInSafelyIsRefusedAtTheStart) {
  const auto is_refused = [&](const Strings& flags, const std::string& cause) {
    const Outcome outcome = run_drain(flags);
    EXPECT_TRUE(exits(2, outcome, {cause}));
    EXPECT_TRUE(exits_without(2, outcome, {"a-secret"}));
  };
  for (const auto& [header, cause] : std::map<std::string, std::string>{{"Host={schema}", "choose the host"},
                                                                        {R"(X={"key":"a-secret"})", "{{ or }}"},
                                                                        {"X=a-secret}", "{{ or }}"},
                                                                        {"X=a-secret {tenant}", "\"tenant\""}})
    is_refused({"--http-header", header}, cause);
  is_refused({"--http-header", "X={schema}", "--http-header", "x=a-secret"}, "given twice");

  const std::string port = std::to_string(hook.port());
  for (const std::string& start :
       Strings{"http://{schema}.localhost:" + port, hook.origin() + "{schema}", "http://127.0.0.1:{id}",
               "http://{schema}@127.0.0.1:" + port, "http:///{schema}", "{schema}://127.0.0.1:" + port}) {
    destination = {"--http-url", start + "/a-secret"};
    is_refused({}, "only in the path or the query");
  }
  for (const auto& [target, cause] : std::map<std::string, std::string>{{"/a-secret/{tenant}", "\"tenant\""},
                                                                        {"/a-secret/{tenant?}", "question mark"},
                                                                        {"/{a-secret", "{{ or }}"}}) {
    post_to(target);
    is_refused({}, cause);
  }
}

}  // namespace
}  // namespace outbox::test
