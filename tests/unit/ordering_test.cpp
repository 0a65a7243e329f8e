// The small parts that keep a key's order, and that say what it costs.
#include "base/key_index.h"
#include "relay/culprit_search.h"
#include "relay/key_wait_watch.h"
#include "relay/mapping/mapping.h"
#include "relay/set_aside_keys.h"
#include "tests/unit/events.h"

namespace outbox {
namespace {

std::optional<OrderingKey> key_of(std::vector<Cell> cells, const char* chosen = nullptr) {
  MappingConfig config;
  if (chosen != nullptr) config.templates.ordering_key.emplace(chosen, "--ordering-key", Template::Need::optional);
  cells.push_back({"payload"});
  return Mapping{config}.ordering_key(event_of(cells));
}

TEST(OrderingKeys, AreTheAggregateAsItIsStoredAndNoneWithoutOne) {
  const auto stored = stable_hash("7", stable_hash("order", 0));
  EXPECT_EQ(key_of({{"aggregate_type", "order"}, {"aggregate_id", "7"}}), stored);
  EXPECT_EQ(key_of({{"aggregate_type", "order"}, {"aggregate_id", "7"}, {"body"}}), stored) << "though it is invalid";
  EXPECT_EQ(key_of({{"aggregate_type", "order"}, {"aggregate_id"}}), std::nullopt);
  EXPECT_EQ(key_of({{"aggregate_type", "order"}}), std::nullopt);
}

TEST(OrderingKeys, FollowATemplate) {
  EXPECT_EQ(key_of({{"aggregate_id", "1"}, {"tenant", "a"}}, "{tenant}"), key_of({{"tenant", "a"}}, "{tenant}"));
  EXPECT_EQ(key_of({{"tenant", "a"}, {"body"}}, "{tenant}"), stable_hash("a")) << "though it is invalid";
  EXPECT_NE(key_of({{"tenant", "a"}}, "{tenant}"), key_of({{"tenant", "b"}}, "{tenant}"));
  EXPECT_EQ(key_of({{"aggregate_id", "1"}, {"tenant"}}, "{tenant?}"), std::nullopt);
  EXPECT_EQ(key_of({{"aggregate_id", "1"}}, ""), std::nullopt);
}

TEST(DueTimes, InLocalTimeDelayNothingThatWasDueAsItWasMade) {
  const auto due_of = [](const char* created, const char* due) {
    const auto event = event_of({{"payload"}, {"created_at", created}, {"available_at", due, ColumnKind::timestamp}});
    return Mapping{{}}.due_time(event, 5s);
  };
  EXPECT_EQ(due_of("2100-01-01 12:00:00", "2100-01-01 12:00:01"), std::nullopt);
  EXPECT_EQ(due_of("2100-01-01 12:00:00", "2100-01-01 13:00:00"), parse_time("2100-01-01T13:00Z")->time);
  EXPECT_EQ(due_of("2100-01-01 12:00:00+00", "2100-01-01 12:00:00+00"), parse_time("2100-01-01T12:00Z")->time);
}

TEST(KeyIndex, CountsAKeyWithTooManyUnwantedRoutesAsBlocked) {
  KeyIndex index;
  for (Route route = 0; route < 2 * kMostOffers; ++route) index.add(7, route / 2, true);
  EXPECT_EQ(index.of(7).unwanted.size(), kMostOffers);
  index.add(7, kMostOffers, true);
  EXPECT_TRUE(index.of(7).is_blocked);
  EXPECT_FALSE(index.of(7 + 4093).is_blocked);
  index.erase(7);
  EXPECT_FALSE(index.of(7).is_blocked);
}

TEST(SetAsideKeys, ForgetsThoseThatAnOperatorHasClearedButNotOneOnItsWayToTheTable) {
  SetAsideKeys keys{true};
  const auto reloads = [&](SetAsideAnswer answer) {
    SetAsideWork work;
    keys.add_work(work);
    keys.absorb(&answer);
    return work.reload;
  };
  KeyIndex many;
  for (OrderingKey key = 1; key <= 200'000; ++key) many.add(key, 0, false);
  EXPECT_TRUE(reloads({.keys = many}));
  EXPECT_FALSE(reloads({.census = Census{.deferred = 200'000}}));
  EXPECT_FALSE(reloads({.census = Census{}}));
  keys.admit(Addition{.key = 7});
  EXPECT_TRUE(reloads({.keys = KeyIndex{}}));
  EXPECT_TRUE(keys.is_loaded() && keys.of(7).is_blocked && !keys.of(8).is_blocked);
  EXPECT_FALSE(reloads({}));
}

TEST(CulpritSearch, BlamesAnEventOnlyIfAnotherGetsThroughBetweenItsFailures) {
  const Instant now{1h};
  CulpritSearch search;
  search.note_success();
  for (int failure = 0; failure < 50; ++failure) EXPECT_FALSE(search.convicts(1, now));
  search.note_success();
  EXPECT_TRUE(search.convicts(1, now));
  for (int failure = 0; failure < 50; ++failure) EXPECT_FALSE(search.convicts(2, now)) << "an outage, just after";
}

// Gives the tickets of the witnesses, which all fail.
std::vector<Ticket> witnesses_after_a_failure(CulpritSearch& search, Ledger& ledger, Ticket held = 1) {
  EXPECT_FALSE(search.convicts(held, {}));
  search.call_witnesses(held, Instant{1h});
  std::vector<Ticket> tickets;
  while (search.wants_witness()) {
    const auto* witness = search.next_witness(ledger, [](const Ledger::Entry&) { return true; });
    if (witness == nullptr) break;
    EXPECT_FALSE(search.convicts(tickets.emplace_back(witness->ticket), {}));
  }
  return tickets;
}

TEST(CulpritSearch, SoonTriesEveryOtherKeyOnceButFewAgain) {
  Ledger ledger{{}};
  for (std::uint64_t ticket = 1; ticket <= 1000; ++ticket) ledger.add(event_of({}, ticket), {.key = ticket / 3});
  CulpritSearch search;
  const auto witnesses = [&] { return witnesses_after_a_failure(search, ledger); };
  for (int failure = 0; failure < 5; ++failure) EXPECT_THAT(witnesses(), ElementsAre());
  EXPECT_THAT(witnesses(), ElementsAre(3));
  EXPECT_THAT(witnesses(), ElementsAre(6, 9, 12, 15));
  for (const auto count : {16U, 64U, 248U, 16U, 16U}) EXPECT_EQ(witnesses().size(), count);
  ledger.add(event_of({}, 1001), {.key = 1001});
  EXPECT_THAT(witnesses(), ElementsAre(1001));
  EXPECT_FALSE(search.must_make_way(1));
}

TEST(CulpritSearch, TriesAnEventThatComesDuringALongPauseAtOnce) {
  for (const bool is_lasting : {false, true}) {
    Ledger ledger{{}};
    ledger.add(event_of({}, 1), {.key = 1});
    CulpritSearch search;
    for (int failure = 0; failure < 6; ++failure) EXPECT_FALSE(search.convicts(1, {}, is_lasting));
    search.call_witnesses(1, Instant{1h});
    const auto next = [&] {
      return search.wants_witness() ? search.next_witness(ledger, [](const auto&) { return true; }) : nullptr;
    };
    EXPECT_EQ(next(), nullptr);
    ledger.add(event_of({}, 2), {.key = 2});
    EXPECT_EQ(next() != nullptr, is_lasting);
  }
}

TEST(CulpritSearch, LetsOneKeyThatFillsTheLedgerMakeWayBetweenTwoSuccesses) {
  CulpritSearch search;
  const auto makes_way = [&](std::size_t events) {
    Ledger ledger{{.events = 10}};
    for (std::uint64_t ticket = 1; ticket <= events; ++ticket) ledger.add(event_of({}, ticket), {.key = 7});
    search.forget(1);
    for (int failure = 0; failure < 7; ++failure) witnesses_after_a_failure(search, ledger);
    return search.must_make_way(1);
  };
  EXPECT_FALSE(makes_way(9));
  EXPECT_TRUE(makes_way(10));
  EXPECT_FALSE(makes_way(10));
  search.note_success();
  EXPECT_TRUE(makes_way(10));
}

TEST(KeyWaitWatch, SpeaksOnlyWhileWaitingMakesARelayThatGetsConfirmsFallBehind) {
  KeyWaitWatch watch{true};
  Instant now{1h};
  std::uint64_t confirmed = 0;
  const auto after = [&](int waits_of_ten, bool is_behind, std::uint64_t confirms) {
    Wait wait;
    for (int turn = 0; turn < 500; ++turn)
      watch.observe({turn % 10 < waits_of_ten, is_behind, confirmed += confirms}, now += 10ms, wait);
    return watch.cause();
  };
  EXPECT_THAT(after(9, true, 1), AllOf(HasSubstr("--strict-order=false"), HasSubstr("--ordering-key")));
  EXPECT_EQ(watch.total(), 4500ms);
  EXPECT_EQ(after(9, false, 1), "");
  EXPECT_EQ(after(3, true, 1), "");
  EXPECT_EQ(after(10, true, 0), "");
}

}  // namespace
}  // namespace outbox
