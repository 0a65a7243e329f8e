#include "relay/ledger.h"

#include <rapidcheck.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/unit/events.h"

namespace outbox {
namespace {

void add(Ledger& ledger, std::uint64_t lsn, std::uint64_t ordinal = 0, const std::string& payload = "") {
  ledger.add(event_of({{"payload", payload}}, lsn, ordinal), {});
}

void settle(Ledger& ledger, Ticket ticket) { ledger.move(*ledger.find(ticket), Ledger::Stage::settled); }

TEST(Ledger, FollowsCheckpointsWhileEmptyButNeverBack) {
  Ledger ledger{{}};
  ledger.add(Lsn{50});
  ledger.add(Lsn{40});
  EXPECT_EQ(ledger.position().lsn, Lsn{50});
}

TEST(Ledger, ReportsOnlyTheEndOfAnUnbrokenRunOfSettledTransactions) {
  EXPECT_TRUE(rc::check([](const std::vector<std::uint8_t>& sizes, std::uint32_t seed) {
    Ledger ledger{{}};
    std::vector<std::uint64_t> commit_of;  // by ticket - 1
    std::uint64_t commit = 0;
    for (const auto size : sizes) {
      commit += 10;
      for (std::uint64_t ordinal = 0; ordinal < size % 4U; ++ordinal) {
        add(ledger, commit, ordinal);
        commit_of.push_back(commit);
      }
      ledger.add(Lsn{commit + 10});  // the next commit may begin exactly where this one ends
    }
    std::vector<Ticket> unsettled(commit_of.size());
    std::iota(unsettled.begin(), unsettled.end(), 1);
    std::ranges::shuffle(unsettled, std::mt19937{seed});
    for (; !unsettled.empty(); unsettled.pop_back()) {
      const auto blocked_at = commit_of[std::ranges::min(unsettled) - 1];
      RC_ASSERT(ledger.position().lsn.offset() == (blocked_at == 10 ? 0 : blocked_at));
      settle(ledger, unsettled.back());
    }
    RC_ASSERT(ledger.empty() && ledger.position().lsn.offset() == (sizes.empty() ? 0 : commit + 10));
  }));
}

// Whatever leaves its line, and in whatever order, the first waiting entry is what a search would find.
TEST(Ledger, KnowsWhichEntryIsUpWhetherOrNotKeysMayPass) {
  EXPECT_TRUE(rc::check([](bool lets_keys_pass, const std::vector<std::uint8_t>& steps) {
    using enum Ledger::Stage;
    Ledger ledger{{}, lets_keys_pass};
    std::vector<Ticket> in_line;
    for (const auto step : steps) {
      if (step % 3 == 0 || in_line.empty()) {
        ledger.add(event_of({}, ledger.newest_ticket() + 1), {.key = step / 3U % 3U});
        in_line.push_back(ledger.newest_ticket());
      } else if (auto& entry = *ledger.find(in_line[step / 3U % in_line.size()]); step % 3 == 1) {
        ledger.move(entry, entry.stage == waiting ? in_flight : waiting);
      } else {
        std::erase(in_line, entry.ticket);
        ledger.move(entry, settled);
      }
      std::set<OrderingKey> keys;
      const Ledger::Entry* first = nullptr;
      for (const auto ticket : in_line) {
        const auto* entry = ledger.find(ticket);
        RC_ASSERT(entry->is_behind() == !keys.insert(*entry->key).second);
        if (first == nullptr && entry->stage == waiting && !(lets_keys_pass && entry->is_behind())) first = entry;
      }
      RC_ASSERT(ledger.first_waiting() == first && ledger.behind() == in_line.size() - keys.size());
    }
  }));
}

TEST(Ledger, KnowsHowFarIntoATransactionItIsSettled) {
  Ledger ledger{{}};
  for (std::uint64_t ordinal = 0; ordinal < 3; ++ordinal) add(ledger, 10, ordinal);
  ledger.add(Lsn{20});
  settle(ledger, 3);
  EXPECT_EQ(ledger.position(), Position{});
  settle(ledger, 1);
  EXPECT_EQ(ledger.position(), (Position{{}, {Lsn{10}, transaction_at(10).commit_time, 1}}));
  EXPECT_TRUE(ledger.position().is_inside_transaction());
  settle(ledger, 2);
  EXPECT_FALSE(ledger.position().is_inside_transaction());
}

TEST(Ledger, ATransactionFromBeforeItsMemoryIsNotTakenForARestore) {
  Ledger ledger{{}};
  add(ledger, 20);
  settle(ledger, 1);
  ledger.restart();
  add(ledger, 10);
  settle(ledger, 2);
  add(ledger, 20);
  EXPECT_TRUE(ledger.empty());
  EXPECT_EQ(ledger.position().latest.commit_lsn, Lsn{20});
}

TEST(Ledger, IsBoundedInEventsAndBytes) {
  Ledger few{{.events = 2}};
  add(few, 1);
  EXPECT_TRUE(few.has_room());
  add(few, 2);
  EXPECT_FALSE(few.has_room());

  Ledger small{{.bytes = {1000}}};
  add(small, 1, 0, std::string(5000, 'x'));
  EXPECT_FALSE(small.has_room());
  settle(small, 1);
  EXPECT_TRUE(small.has_room());
}

TEST(Ledger, NeverSkipsAParkedEventSinceAFailoverCanUndoTheParking) {
  Ledger ledger{{}};
  for (std::uint64_t ordinal = 0; ordinal < 3; ++ordinal) add(ledger, 10, ordinal);
  add(ledger, 20);
  ledger.find(2)->set_aside = true;
  for (Ticket ticket = 1; ticket <= 4; ++ticket) settle(ledger, ticket);
  ledger.restart();

  add(ledger, 10, 0);
  add(ledger, 10, 1);
  ASSERT_FALSE(ledger.empty());
  EXPECT_EQ(ledger.oldest()->event->ordinal, 1);
  settle(ledger, 5);
  add(ledger, 20);
  EXPECT_TRUE(ledger.empty());
}

TEST(Ledger, NeverSkipsTheEventsBeforeTheOneThatItResumedAt) {
  Ledger ledger{{}};
  add(ledger, 10, 5);
  settle(ledger, 1);
  ledger.restart();
  add(ledger, 10, 4);
  EXPECT_FALSE(ledger.empty());
}

TEST(Ledger, SkipsAfterARestartOnlyWhatWasSettledInTheSameTransaction) {
  Ledger ledger{{}};
  add(ledger, 10, 0);
  add(ledger, 10, 1);
  ledger.add(Lsn{20});
  settle(ledger, 1);
  ledger.restart();
  EXPECT_EQ(ledger.position().lsn, Lsn{});
  EXPECT_EQ(ledger.find(2), nullptr);

  add(ledger, 10, 0);
  EXPECT_TRUE(ledger.empty());
  add(ledger, 10, 1);
  EXPECT_EQ(ledger.first_waiting()->ticket, 3);

  ledger.restart();
  auto restored = event_of({{"payload", ""}}, 10, 0);
  restored.transaction->commit_time += 1us;
  ledger.add(restored, {});
  EXPECT_FALSE(ledger.empty());
}

}  // namespace
}  // namespace outbox
