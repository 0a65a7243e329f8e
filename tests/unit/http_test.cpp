#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "publisher/http/attributes.h"
#include "publisher/http/endpoint_supervisor.h"

namespace outbox {
namespace {

std::string extensions_of(const Message& message) {
  std::string all;
  for_each_extension(message, [&](std::string_view name, const HeaderValue& value) {
    all.append(name).append("=").append(header_json(value)) += ' ';
  });
  return all;
}

TEST(Extensions, KeepTheTypesThatCloudEventsHasAndSpellOutTheRest) {
  EXPECT_EQ(extensions_of({.headers = {{"Tenant-ID", {std::int64_t{7}}},
                                       {"big", {std::int64_t{1} << 31}},
                                       {"on", {true}},
                                       {"rate", {0.5}},
                                       {"to", {HeaderValue::Array{{true}}}}}}),
            R"(tenantid=7 big="2147483648" on=true rate="0.5" to="[true]" )");
  EXPECT_EQ(extensions_of({.correlation_id = "c", .app_id = "a", .headers = {{"correlation_id", {"c"}}}}),
            R"(correlationid="c" appid="a" )");
}

TEST(Extensions, WhatCannotBeOneKeepsItsNameAndValue) {
  const std::vector<Header> unfit = {{"id", {"x"}},
                                     {"Data", {"x"}},
                                     {"größe", {"x"}},
                                     {"--", {"x"}},
                                     {"null", {}},
                                     {"empty", {""}},
                                     {"line", {"a\nb"}},
                                     {"next", {"\xC2\x85"}},
                                     {"a_b", {"x"}},
                                     {"outboxlsn", {"x"}},
                                     {"AggregateId", {"x"}},
                                     {"traceparent", {true}},
                                     {std::string(21, 'n'), {"x"}}};
  for (const auto& header : unfit) {
    EXPECT_EQ(extensions_of({.headers = {{"ab", {true}}, header}}),
              "ab=true outboxheaders=" + header_json({header_json({HeaderTable{header}})}) + " ");
  }
}

/// The pipeline's part, and an endpoint that answers as it likes.
class Posting {
 public:
  explicit Posting(EndpointConfig config)
      : config_(std::move(config)),
        keys_(*rc::gen::container<std::vector<std::uint64_t>>(rc::gen::inRange<std::uint64_t>(0, 4))) {
    for (Ticket ticket = 0; ticket < keys_.size(); ++ticket) waiting_.insert(ticket);
  }

  [[nodiscard]] bool is_done() const { return accepted_.size() == keys_.size(); }

  void step() {
    for (; !waiting_.empty() && queue_.has_room(); waiting_.erase(waiting_.begin()))
      queue_.add({*waiting_.begin(), keys_[*waiting_.begin()], "", {}, "0123456789"});
    while (const auto id = queue_.start()) running_.push_back(*id);
    RC_ASSERT(!running_.empty() && running_.size() <= config_.concurrency);
    const auto id = *rc::gen::elementOf(running_);
    std::erase(running_, id);
    std::vector<Outcome> outcomes;
    answer(id, outcomes);
    if (*rc::gen::inRange(0, 10) == 9) queue_.take_back(outcomes);
    for (const auto& outcome : outcomes)
      RC_ASSERT((outcome.verdict == Verdict::confirmed ? accepted_ : waiting_).insert(outcome.ticket).second);
  }

 private:
  void answer(RequestQueue::RequestId id, std::vector<Outcome>& outcomes) {
    const auto events = queue_.events_of(id);
    RC_ASSERT(events.size() <= config_.batch &&
              make_request(events, config_).body.size() <= config_.max_request_size.count);
    // Even a request that fails may have been taken in, so none may ever be ahead of an earlier event.
    auto seen = accepted_;
    for (const auto& event : events) {
      for (Ticket earlier = 0; earlier < event.ticket; ++earlier)
        RC_ASSERT(seen.contains(earlier) || (config_.concurrency > 1 && keys_[earlier] != event.key));
      seen.insert(event.ticket);
    }
    const int choice = *rc::gen::inRange(0, 6);
    if (choice == 5) return queue_.failed(id, {.verdict = Verdict::unanswered}, outcomes);
    choice == 4 && events.size() > 1 ? queue_.split(id) : queue_.accepted(id, outcomes);
  }

  EndpointConfig config_;
  RequestQueue queue_{config_};
  std::vector<std::uint64_t> keys_;
  std::set<Ticket> waiting_;
  std::set<Ticket> accepted_;
  std::vector<RequestQueue::RequestId> running_;
};

RC_GTEST_PROP(RequestQueue, KeepsItsLimitsAndTheOrderWhateverTheAnswers, ()) {
  Posting posting{{.batch = *rc::gen::inRange<std::size_t>(1, 9),
                   .concurrency = *rc::gen::inRange<std::size_t>(1, 5),
                   .max_request_size = {56}}};
  while (!posting.is_done()) posting.step();
}

TEST(RequestQueue, LetsFewEventsOfABusyKeyBeOvertaken) {
  RequestQueue queue{{.concurrency = 64}};
  Ticket added = 0;
  for (; queue.has_room(); ++added) {
    queue.add({added, added % 2 == 0 ? 0 : added});
    std::ignore = queue.start();
  }
  EXPECT_EQ(added, 33);  // one of that key is running, and 16 wait
}

TEST(RequestQueue, RisksOnlyOneBatchAtATimeOnASizeThatHasNotWorked) {
  RequestQueue queue{{.batch = 10, .concurrency = 4}};
  for (Ticket ticket = 0; ticket < 100; ++ticket) queue.add({ticket, ticket});
  const auto next_size = [&] { return queue.events_of(queue.start().value()).size(); };
  const auto first = queue.start().value();
  EXPECT_EQ(next_size(), 1U);
  std::vector<Outcome> outcomes;
  queue.accepted(first, outcomes);
  EXPECT_EQ(next_size() + next_size(), 20U);
}

/// Sends that many requests to an endpoint that takes at most `limit` events in one. Gives how many failed.
int failures_among(int requests, BatchSize& size, std::size_t limit) {
  int failures = 0;
  while (requests-- > 0) {
    const auto count = size.get();
    if (count <= limit) {
      size.accepted(count);
    } else {
      ++failures;
      size.doubt(count);
      size.halve(count);
    }
  }
  return failures;
}

RC_GTEST_PROP(BatchSize, SettlesNearTheLimitAndFindsOutWhenThatIsLifted, ()) {
  const auto limit = *rc::gen::inRange<std::size_t>(1, 1000);
  BatchSize size{1000};
  RC_ASSERT(failures_among(50, size, limit) <= 11);
  RC_ASSERT(size.get() <= limit && size.get() * 2 > limit);
  RC_ASSERT(failures_among(10'000, size, limit) <= 5);
  failures_among(4200, size, 1000);
  RC_ASSERT(size.get() == 1000U);
}

TEST(BatchSize, IsSoonBackAfterAPassingFailureOrAnOutage) {
  BatchSize size{1000};
  for (const int length : {1, 30, 1, 30}) {
    failures_among(length, size, 0);
    failures_among(11, size, 1000);
    EXPECT_EQ(size.get(), 1000U) << length;
  }
}

TEST(EndpointSupervisor, RestsAsLongAsItIsAskedToUpToItsCap) {
  const Instant now = Instant{} + 1h;
  for (const auto& [asked, granted] : {std::pair<Duration, Duration>{30s, 30s}, {24h, 5min}}) {
    EndpointSupervisor supervisor{{}};
    RequestQueue queue{{}};
    std::vector<Outcome> outcomes;
    supervisor.connected({}, now);
    queue.add({});
    supervisor.answered({.id = queue.start().value(), .status = 429, .retry_after = asked}, now, queue, outcomes);

    EXPECT_FALSE(supervisor.may_post(now + granted - 1ms));
    EXPECT_TRUE(supervisor.may_post(now + granted));
    EXPECT_EQ(outcomes.at(0).verdict, Verdict::unanswered);
    EXPECT_THAT(outcomes.at(0).reason, testing::HasSubstr("429, and asks for a pause of " + describe(asked)));
  }
}

}  // namespace
}  // namespace outbox
