#include <rapidcheck.h>

#include <set>

#include "base/text.h"
#include "relay/mapping/topic.h"
#include "relay/retrier.h"
#include "tests/unit/events.h"

namespace outbox {
namespace {

/// A bounded queue whose consumer takes a message at a steady rate.
struct SlowQueue {
  double length;
  double per_second;
  double held = length;

  void pass(Clock::duration time) {
    held = std::max(0.0, held - per_second * std::chrono::duration<double>{time}.count());
  }
  bool offer() {
    if (held + 1 > length) return false;
    ++held;
    return true;
  }
};

TEST(RetryPace, DoublesUntilARefusalAndBacksOffToHalfAMinute) {
  RetryPace pace;
  for (std::size_t size = 1; size <= 64; size *= 2) {
    EXPECT_EQ(pace.round_size(), size);
    EXPECT_EQ(pace.after_round(size, 0), std::nullopt);
  }
  auto pause = pace.after_round(3, 125);
  for (int failure = 0; failure < 12; ++failure) {
    EXPECT_EQ(pace.round_size(), 1U);
    EXPECT_EQ(pace.after_round(0, 1), *(pause = std::min<Duration>(*pause * 2, 30s)));
  }
  EXPECT_EQ(pause, 30s);
  EXPECT_EQ(pace.after_round(1, 0), std::nullopt);
  EXPECT_EQ(pace.round_size(), 2U);
}

// A healthy queue gets the first attempt, the one that succeeds, and each that fails.
TEST(RetryPace, BesideASlowConsumerFailsLessOftenThanItSucceedsAndKeepsItFed) {
  for (const double length : {1, 2, 10, 100, 1000}) {
    for (const double per_second : {0.2, 5.0, 20.0, 200.0}) {
      SlowQueue queue{length, per_second};
      RetryPace pace;
      std::size_t successes = 0;
      std::size_t failures = 0;
      Duration elapsed{};
      while (successes < 300) {
        std::size_t confirmed = 0;
        const auto size = pace.round_size();
        for (std::size_t sent = 0; sent < size; ++sent) confirmed += queue.offer() ? 1U : 0U;
        successes += confirmed;
        failures += size - confirmed;
        const auto pause = pace.after_round(confirmed, size - confirmed).value_or(0ms) + 2ms;
        queue.pass(pause);
        elapsed += pause;
      }
      SCOPED_TRACE(fmt::format("length {}, {} a second", length, per_second));
      EXPECT_LT(failures, successes * 9 / 10);
      const auto rate = static_cast<double>(successes) / std::chrono::duration<double>{elapsed}.count();
      EXPECT_GT(rate, std::min(per_second, length * 30) / 3);
    }
  }
}

/// A retrier beside a table with one event on each of many routes.
class ManyRoutes : public testing::Test {
 protected:
  ManyRoutes() {
    for (Route route = 1; route <= 10'000; ++route) table.insert(lane_of(route, true));
  }

  /// Gives the number of attempts.
  int run_for(Duration span, const std::function<Verdict(Route)>& broker) {
    int attempts = 0;
    for (const auto end = now + span; !table.empty() && (now = std::max(now + 1ms, retrier.due(true))) < end;) {
      SetAsideWork work;
      retrier.add_work(work, true, now);
      auto answer = answer_to(work);
      retrier.absorb(&answer, now);
      for (; queue.has_next(); ++attempts) {
        const auto ticket = queue.take(now).first;
        const auto ref = queue.find(ticket)->ref();
        const auto verdict = broker(ref.route);
        const bool is_done = verdict == Verdict::confirmed;
        if (is_done) table.erase(lane_of(ref));
        queue.landed(ticket, verdict, is_done ? RetryQueue::Result::done : RetryQueue::Result::failed);
        retrier.landed({lane_of(ref), ref, false, verdict, is_done}, now);
      }
    }
    return attempts;
  }

  [[nodiscard]] SetAsideAnswer answer_to(const SetAsideWork& work) const {
    SetAsideAnswer answer;
    auto lane = work.survey_from ? table.lower_bound(*work.survey_from) : table.end();
    for (; lane != table.end() && answer.surveyed.size() < work.survey_count; ++lane) answer.surveyed.push_back(*lane);
    for (const auto& fetch : work.fetches) {
      const SetAsideRef ref{
          static_cast<std::int64_t>(fetch.lane), {.is_unwanted = true}, *unwanted_route_of(fetch.lane)};
      if (table.contains(fetch.lane)) answer.chains.push_back({ref, {{.set_aside = ref}}});
    }
    return answer;
  }

  Instant now{1h};
  RetryQueue queue{false, true};
  Retrier retrier{queue};
  std::set<Lane> table;
};

TEST_F(ManyRoutes, RetriesAreCappedAcrossThemAndCatchUpTogether) {
  EXPECT_LE(run_for(100s, [](Route) { return Verdict::route_refused; }), 5 * 100 + 11);
  EXPECT_GT(run_for(1s, [](Route) { return Verdict::confirmed; }), 9000);
  run_for(5s, [](Route) { return Verdict::confirmed; });
  EXPECT_EQ(table.size(), 0U);
}

TEST_F(ManyRoutes, OneThatRecoversIsFoundAmongThoseThatDoNot) {
  run_for(5min, [](Route route) { return route == 9999 ? Verdict::confirmed : Verdict::unroutable; });
  EXPECT_EQ(table.size(), 9999U);
}

TEST(Topics, MatchAsATopicExchangeDoes) {
  for (const auto* pair :
       {"# ", "# a.b", "a.# a", "a.# a.b.c", "*.b a.b", "#.b a.b.b", "a.#.c a.c", "#.*.c a.b.c", "a.* a.", " "})
    EXPECT_TRUE(matches_topic(split(pair, ' ')[0], split(pair, ' ')[1])) << pair;
  for (const auto* pair : {"* ", "a.* a", "a.* a.b.c", "a.# ab", "#.b a.b.c", "a* ab", "a A", " a"})
    EXPECT_FALSE(matches_topic(split(pair, ' ')[0], split(pair, ' ')[1])) << pair;
}

TEST(StableHash, NeverChangesSinceItIsStored) {
  EXPECT_EQ(stable_hash("a"), (0xAF63DC4C8601EC8CU ^ 0x100U) * 0x100000001B3U);  // from FNV-1a's own test value
  EXPECT_NE(stable_hash("bc", stable_hash("a")), stable_hash("c", stable_hash("ab")));
}

TEST(KeySet, AgreesWithASet) {
  EXPECT_TRUE(rc::check([](const std::vector<std::pair<bool, std::uint8_t>>& steps) {
    KeySet keys;
    std::set<std::uint64_t> model;
    for (const auto& [inserts, small] : steps) {
      const std::uint64_t key = std::uint64_t{small} % 16 * 4093 + std::uint64_t{small} % 3;
      inserts ? keys.insert(key) : keys.erase(key);
      inserts ? void(model.insert(key)) : void(model.erase(key));
      for (const auto other : model) RC_ASSERT(keys.contains(other));
      RC_ASSERT(keys.contains(key) == inserts);
    }
  }));
}

}  // namespace
}  // namespace outbox
