// What the relay does with each answer of an HTTP endpoint, and with none.
#include <algorithm>
#include <set>

#include "tests/support/monitor.h"
#include "tests/support/parking.h"
#include "tests/support/webhook_fixture.h"

namespace outbox::test {
namespace {

using enum WebReply::Manner;

const Strings kBatches = {"--http-batch", "100"};

// Gives `status` to any request that holds one of those events.
WebServer::Handler refusing(const std::set<int>& culprits, int status) {
  return [=](const WebRequest& request) {
    const bool has_culprit =
        std::ranges::any_of(numbers(events_in(request)), [&](int number) { return culprits.contains(number); });
    return WebReply{has_culprit ? status : 202};
  };
}

class HttpAnswers : public WebhookTest {};

TEST_F(HttpAnswers, APassingFailureIsTriedAgainInOrder) {
  const std::vector<WebReply> failures = {{500}, {408},       {429},          {502},
                                          {503}, {500, kCut}, {500, kSilent}, {500, kEndlessHead}};
  std::atomic<std::size_t> count = 0;
  hook.answer_with([&](const WebRequest&) {
    const std::size_t number = count++;
    return number % 2 == 0 && number / 2 < failures.size() ? failures[number / 2] : WebReply{};
  });
  insert(1000);

  EXPECT_EQ(numbers(posted(kBatches + kParkInvalid + Strings{"--confirm-timeout", "1s"})), range(1, 1000));
  EXPECT_GE(count, 2 * failures.size());
  EXPECT_EQ(parked(*this), Strings{});
}

TEST_F(HttpAnswers, RetryAfterIsHonoured) {
  std::vector<Clock::time_point> times;
  hook.answer_with([&](const WebRequest&) {
    times.push_back(Clock::now());
    return WebReply{.status = times.size() == 1 ? 429 : 200, .header_lines = "Retry-After: 1\r\n"};
  });
  insert();

  EXPECT_EQ(numbers(posted()), Numbers{1});
  EXPECT_GE(times.at(1) - times.at(0), 900ms);
}

TEST_F(HttpAnswers, OnlyTheCulpritOfABadRequestIsParked) {
  int first = 1;
  Strings culprits;
  for (const int status : {400, 413, 422}) {
    insert(150);
    hook.answer_with(refusing({first + 40, first + 41}, status));
    Numbers others = range(first, first + 149);
    others.erase(others.begin() + 40, others.begin() + 42);
    culprits = culprits + Strings{id_of(first + 40), id_of(first + 41)};

    EXPECT_EQ(numbers(posted(kBatches + kParkInvalid)), others);
    first += 150;
  }
  EXPECT_EQ(parked(*this), culprits);
  EXPECT_TRUE(mentions(parked(*this, "reason").back(), {"status 422"}));
}

TEST_F(HttpAnswers, WithoutParkingNothingPassesTheCulprit) {
  hook.answer_with(refusing({41}, 400));
  insert(150);
  Process& relay = start(kBatches + kHoldInvalid);

  relay.wait_for_log("holding message " + id_of(41));
  EXPECT_EQ(numbers(hook.take_all()), range(1, 40));
  hook.recover();
  EXPECT_EQ(numbers(hook.take(110)), range(41, 150));
}

TEST_F(HttpAnswers, AfterTenBadRequestsInARowItHolds) {
  hook.answer_with({400});
  insert(30);
  Process& relay = start(kBatches + kParkInvalid);

  relay.wait_for_log("as it did for the 10 events before");
  hook.recover();
  EXPECT_EQ(numbers(hook.take(20)), range(11, 30));
  wait_until_confirmed();
  EXPECT_EQ(parked(*this).size(), 10U);
}

TEST_F(HttpAnswers, OneEventsHeadersThatAreTooLargeMakeItInvalid) {
  Strings culprits;
  int first = 1;
  for (const int status : {414, 431, 494}) {
    insert(3);
    hook.answer_with(refusing({first + 1}, status));
    culprits.push_back(id_of(first + 1));

    EXPECT_EQ(numbers(posted({"--format", "cloudevents-binary"})), (Numbers{first, first + 2}));
    first += 3;
  }
  EXPECT_EQ(parked(*this), culprits);
}

// In the default format no event has a say in the headers.
TEST_F(HttpAnswers, AnyOtherStatusForAllEventsHoldsAndSaysWhatToMend) {
  Webhook elsewhere;
  const Monitor monitor;
  insert(5);
  for (const auto& [status, advice] :
       std::map<int, std::string>{{302, "if that means that it has the event, give --http-accept 302"},
                                  {307, "redirects are not followed"},
                                  {401, "check the key"},
                                  {403, "check the key"},
                                  {404, "check the path"},
                                  {409, "if that means that it has the event, give --http-accept 409"},
                                  {415, "choose a --format"},
                                  {431, "raise the endpoint's limit"}}) {
    hook.answer_with({.status = status, .header_lines = "Location: " + elsewhere.origin() + "\r\n"});
    Process& relay = start(kBatches + monitor.flags());
    relay.wait_for_log(std::to_string(status) + "; " + advice);
    monitor.wait_for_readiness(503, advice);
    monitor.wait_for_state("holding");
    relay.stop();
  }
  hook.recover();
  EXPECT_EQ(numbers(posted()), range(1, 5));
  EXPECT_EQ(parked(*this), Strings{});
  EXPECT_EQ(elsewhere.connections(), 0U);
}

TEST_F(HttpAnswers, AReceiverThatActsAndThenRedirectsGetsOnlyThatEventAgainAndSlowly) {
  std::vector<Clock::time_point> times;
  hook.answer_with([&](const WebRequest&) {
    times.push_back(Clock::now());
    return WebReply{times.size() < 3 ? 302 : 200};
  });
  insert(2);

  EXPECT_EQ(numbers(posted()), range(1, 2));
  EXPECT_EQ(numbers(events_in(hook.requests().at(2))), Numbers{1});
  EXPECT_GE(times.at(2) - times.at(0), 7s);
}

TEST_F(HttpAnswers, AnEventThatIsRefusedWhileOthersGetThroughIsDeferredAndTriedSlowly) {
  hook.answer_with(refusing({1}, 409));
  insert(5);
  start(kBatches);
  EXPECT_EQ(numbers(hook.take(4)), range(2, 5));
  wait_until_deferred(*this, 1);
  EXPECT_TRUE(mentions(sql.value("SELECT reason FROM outbox_relay.deferred"), {"--http-accept 409"}));

  const auto times = std::make_shared<std::vector<Clock::time_point>>();
  hook.answer_with([times](const WebRequest&) {
    times->push_back(Clock::now());
    return WebReply{times->size() < 2 ? 409 : 200};
  });
  EXPECT_EQ(numbers(hook.take(1)), Numbers{1});
  EXPECT_GE(times->at(1) - times->at(0), 4s);
}

TEST_F(HttpAnswers, AnAcceptedStatusCountsAsDelivered) {
  const std::string file = files.write("relay.toml", "http_accept = [302, 409]");
  for (const int status : {302, 409}) {
    hook.answer_with({status});
    insert(10);
    const std::size_t before = hook.request_count();

    EXPECT_TRUE(exits(0, run_drain({"--config", file}), {"after 10 confirmed", "which counts as delivered"}));
    EXPECT_EQ(hook.request_count() - before, 10U);
    EXPECT_TRUE(exits(0, command({"check", "--config", file})));
  }
  for (const char* status : {"301", "307", "401", "413", "429", "431", "500", "503"})
    EXPECT_TRUE(exits(2, run_drain({"--http-accept", status}), {"would be lost"}));
  EXPECT_TRUE(exits(2, run_drain({"--http-accept", "4xx"}), {"--http-accept"}));
}

TEST_F(HttpAnswers, AnAcceptedConflictCountsOnlyForAnEventThatWasAlone) {
  hook.answer_with(refusing({41}, 409));
  insert(150);
  Numbers others = range(1, 150);
  std::erase(others, 41);

  EXPECT_EQ(numbers(posted(kBatches + Strings{"--http-accept", "409"})), others);
  EXPECT_EQ(parked(*this), Strings{});
  EXPECT_EQ(deferred(*this), Numbers{});
}

TEST_F(HttpAnswers, TheSizeOfABatchSettlesOnOneThatWorks) {
  int first = 1;
  for (const WebReply& reply : std::vector<WebReply>{{413}, {403}, {503}, {504}, {500, kSilent}}) {
    std::atomic<std::size_t> sent = 0;
    hook.answer_with([&](const WebRequest& request) {
      const std::size_t count = events_in(request).size();
      sent += count;
      return count > 30 ? reply : WebReply{};
    });
    insert(1500);

    EXPECT_EQ(numbers(posted(kBatches + Strings{"--confirm-timeout", "1s"})), range(first, first + 1499));
    EXPECT_LT(sent, reply.status == 503 ? 2800U : 2000U) << reply.status;  // an overload gets four tries
    first += 1500;
  }
}

TEST_F(HttpAnswers, ADrainOutlastsABatchThatTimesOut) {
  hook.answer_with(
      [](const WebRequest& request) { return events_in(request).size() > 2 ? WebReply{500, kSilent} : WebReply{}; });
  insert(4);
  EXPECT_EQ(numbers(posted({"--http-batch", "4", "--confirm-timeout", "4s", "--timeout", "4s"})), range(1, 4));
}

TEST_F(HttpAnswers, AnEventThatMakesTheEndpointFailCanBeParkedByHand) {
  Process& relay = start({"--http-batch", "4", "--on-nack", "hold"});
  for (const auto& [culprit, status] : std::map<int, int>{{3, 500}, {8, 503}}) {
    hook.answer_with(refusing({culprit}, status));
    insert(5);
    relay.wait_for_log("holding message " + id_of(culprit));

    EXPECT_TRUE(exits(0, command({"parked", "add", id_of(culprit)})));
    EXPECT_EQ(hook.take(4).size(), 4U);
  }
}

TEST_F(HttpAnswers, OneTenantsEventsThatAlwaysFailAreDeferredWithTheirKeysAndTheOthersFlow) {
  int first = 1;
  for (const auto& [status, flags] :
       std::map<int, Strings>{{500, {}}, {502, kBatches}, {503, {"--http-concurrency", "4"}}}) {
    // Two of the failing tenant's aggregates, and then the other tenant's, amid which the first goes on.
    sql(kInsertEvents +
        "SELECT 'order', CASE WHEN n % 100 = 1 THEN -1 WHEN n = 2 THEN -2 ELSE n % 7 END, 'placed', to_jsonb(n - 1 + " +
        std::to_string(first) + ") FROM generate_series(1, 300) n");
    hook.answer_with(refusing({first, first + 1}, status));
    Process& relay = start(flags);
    EXPECT_EQ(hook.take(296).size(), 296U) << status;
    wait_until_confirmed();
    EXPECT_EQ(sql.number("SELECT count(*) FROM outbox_relay.deferred"), 4) << status;

    hook.recover();
    Numbers late = numbers(hook.take(4));
    std::erase(late, first + 1);
    EXPECT_EQ(late, (Numbers{first, first + 100, first + 200}));
    relay.stop();
    first += 300;
  }
}

TEST_F(HttpAnswers, AFailingKeyThatFillsTheRelaysMemoryMakesWayForTheOthers) {
  sql(kInsertEvents + "SELECT 'order', greatest(n, 100), 'placed', to_jsonb(n) FROM generate_series(1, 110) n");
  hook.answer_with(refusing({1}, 500));
  start({"--max-in-flight", "64"});
  EXPECT_EQ(numbers(hook.take(10)), range(101, 110));
  hook.recover();
  EXPECT_EQ(numbers(hook.take(100)), range(1, 100));
}

TEST_F(HttpAnswers, AFewGoodEventsAreFoundAmongManyFailingKeys) {
  sql(kInsertEvents + "SELECT 'order', n, 'placed', to_jsonb(n) FROM generate_series(1, 80) n");
  const Numbers all = range(1, 80);
  std::set<int> failing{all.begin(), all.end()};
  for (const int good : {20, 45, 70}) failing.erase(good);
  hook.answer_with(refusing(failing, 500));
  start();
  EXPECT_EQ(numbers(hook.take(3)), (Numbers{20, 45, 70}));
}

TEST_F(HttpAnswers, AnEndpointThatFailsForAllIsHeld) {
  const Monitor monitor;
  hook.answer_with({500});
  insert(100);
  start(monitor.flags());
  wait_until("other events have been tried", [&] { return hook.request_count() > 15; });
  monitor.wait_for_readiness(503, "holding message " + id_of(1));
  hook.recover();
  EXPECT_EQ(first_deliveries(hook.take(100)).size(), 100U);
  EXPECT_EQ(monitor["deferred_total"], 0);
}

TEST_F(HttpAnswers, OneKeyNeedsNoWaitingInABatchAndStaysBehindItsInvalidEvent) {
  sql(kInsertEvents + "SELECT 'order', 1, 'placed', to_jsonb(n) FROM generate_series(1, 1000) n");
  hook.answer_with(refusing({500}, 400));
  EXPECT_EQ(numbers(posted(kBatches)), range(1, 499));
  ASSERT_TRUE(exits(0, command({"parked", "discard", id_of(500)})));
  EXPECT_EQ(numbers(posted(kBatches)), range(501, 1000));
  EXPECT_LT(hook.request_count(), 250U);
}

TEST_F(HttpAnswers, AStopDoesNotWaitOutALongRetryAfter) {
  hook.answer_with({.status = 429, .header_lines = "Retry-After: 120\r\n"});
  insert(3);
  Process& relay = start({"--grace-period", "1h"});
  relay.wait_for_log("asks for a pause of 2");
  EXPECT_TRUE(exits(0, relay.stop()));
}

TEST_F(HttpAnswers, ARetryOfParkedEventsGetsPastAnyNumberThatStillFail) {
  hook.answer_with({400});
  for (int round = 0; round < 2; ++round) {
    insert(8);
    ASSERT_EQ(posted(kParkInvalid), Messages{});
  }
  const Numbers still_bad = range(1, 15);
  hook.answer_with(refusing({still_bad.begin(), still_bad.end()}, 400));

  EXPECT_TRUE(exits(1, command({"parked", "retry", "--all"}), {"15 messages are still parked"}));
  EXPECT_EQ(numbers(hook.take_all()), Numbers{16});
}

TEST_F(HttpAnswers, TheNameOfAHostThatIsAwayDoesNotMakeItAFailureOfTls) {
  destination = {"--http-url", "http://alerts.localhost:" + std::to_string(free_port())};
  const Outcome outcome = command({"check"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(mentions(outcome.out, {"cannot reach"}));
}

TEST_F(HttpAnswers, ASecretThatIsGivenInThePlaceOfItsFileIsNotShown) {
  for (const char* flags : {"--http-header-file 'Authorization=Bearer hidden'", "--http-signing-key-file whsec_hidden",
                            "--http-header Authorization=Bearer hidden", "--postgres-password-file hidden"}) {
    EXPECT_TRUE(exits_without(2, run_drain(shell_words(flags)), {"hidden"})) << flags;
  }
}

TEST_F(HttpAnswers, ASuccessWhoseBodyNeverEndsCountsInBoundedMemory) {
  Process& relay = start({"--confirm-timeout", "1h"});
  hook.answer_with({200, kEndlessBody});
  insert(200);
  EXPECT_EQ(numbers(hook.take(200)), range(1, 200));
  hook.answer_with({200, kStalledBody});
  insert(2);
  wait_until_confirmed();

  EXPECT_EQ(numbers(hook.take_all()), range(201, 202));
  EXPECT_LT(relay.peak_rss_bytes(), 48U << 20);
}

TEST_F(HttpAnswers, ConcurrentRequestsKeepTheOrderOfEachKeyThroughFailures) {
  std::atomic<int> running = 0;
  std::atomic<bool> was_full = false;
  std::atomic<bool> was_over = false;
  std::atomic<int> count = 0;
  hook.answer_with([&](const WebRequest&) {
    const int now_running = ++running;
    if (now_running > 8) was_over = true;
    if (now_running == 8) was_full = true;
    wait_until("eight requests are running", [&] { return was_full.load(); });
    --running;
    const int number = ++count;
    return WebReply{number % 50 == 0 ? 500 + number / 50 % 4 : 200};
  });
  sql(kInsertEvents + "SELECT 'order', n * n % 37, 'placed', to_jsonb(n) FROM generate_series(1, 500) n");

  std::map<int, Numbers> by_key;
  Numbers all = numbers(posted({"--http-concurrency", "8"}));
  for (const int number : all) by_key[number * number % 37].push_back(number);

  for (const auto& [key, own] : by_key) EXPECT_TRUE(std::ranges::is_sorted(own)) << key;
  std::ranges::sort(all);
  EXPECT_EQ(all, range(1, 500));
  EXPECT_FALSE(was_over);
}

TEST_F(HttpAnswers, AStopAmidConcurrentRequestsRepeatsNothing) {
  sql(kInsertEvents + "SELECT 'order', n * n % 37, 'placed', to_jsonb(n) FROM generate_series(1, 3000) n");
  Process& relay = start({"--http-concurrency", "8", "--grace-period", "5s"});
  Numbers all = numbers(hook.take(20));
  ASSERT_TRUE(exits(0, relay.stop()));

  for (const int number : numbers(posted(kBatches))) all.push_back(number);
  std::ranges::sort(all);
  EXPECT_EQ(all, range(1, 3000));
}

class HangingEndpoint : public WebhookTest {
 protected:
  HangingEndpoint() : WebhookTest({.postgres = Tenancy::kPrivate}) {}
};

TEST_F(HangingEndpoint, HoldsUpNeitherTheProbesNorAShutdownOfPostgres) {
  const Monitor monitor;
  hook.answer_with({500, kSilent});
  Process& relay = start(monitor.flags() + Strings{"--confirm-timeout", "1h", "--grace-period", "1s"});
  insert(3);
  wait_until("the request has come", [&] { return hook.request_count() == 1; });

  postgres.stop();

  monitor.wait_for_state("connecting");
  EXPECT_EQ(monitor.get("/healthz").status, 200);
  EXPECT_TRUE(exits(0, relay.stop()));
}

}  // namespace
}  // namespace outbox::test
