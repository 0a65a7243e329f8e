#include <algorithm>
#include <cctype>
#include <csignal>

#include "tests/support/fixture.h"
#include "tests/support/writer.h"

namespace outbox::test {
namespace {

class Replay : public RelayTest {
 protected:
  void SetUp() override { init(); }

  // Delivers transactions of two events each, and returns their messages.
  Messages deliver_pairs(int transactions) {
    for (int count = 0; count < transactions; ++count) insert(2);
    return drain();
  }
  Numbers replay(const Strings& flags) { return numbers(deliver(Strings{"replay"} + flags)); }
  void wait_until_no_copy_is_left() {
    wait_until("the temporary slot is gone", [&] { return slots() == Strings{slot, history_slot()}; });
  }
};
FOR_EACH_PLUGIN(Replay);

class LongReplay : public Replay {};
FOR_ONE_PLUGIN(LongReplay);

TEST_P(LongReplay, ResendsCleanedEventsTwiceBesideTheLiveRelay) {
  constexpr int kEvents = 50'000;
  constexpr int kPerTransaction = 400;
  start(kFrequentChecks + Strings{"--after-confirm", "delete"});
  insert(kPerTransaction / 2);  // so that message 20,000 is in the middle of its transaction
  for (int left = kEvents - kPerTransaction / 2; left > 0; left -= kPerTransaction)
    insert(std::min(left, kPerTransaction));
  wait_until_confirmed();
  ASSERT_EQ(rows(), Numbers{});
  const Messages originals = take_all();
  ASSERT_EQ(numbers(originals), range(1, kEvents));
  broker.api("DELETE", "queues/" + name + "/" + kQueue + "/contents");
  const std::string lsn = originals[19'999].lsn();
  const Messages expected(std::ranges::find(originals, lsn, &Message::lsn), originals.end());
  ASSERT_EQ(numbers(expected).front(), 19'801);

  Writer writer(postgres_url, kEvents + 1);
  Messages live;
  for (int round = 0; round < 2; ++round) {
    writer.wait_for_more(5);
    const int committed_before = writer.last();
    ASSERT_TRUE(exits(0, command({"replay", "--from-lsn", lsn})));
    Messages replayed;
    for (Message& message : take_all()) {
      (message.headers.contains("outbox_replay") ? replayed : live).push_back(std::move(message));
    }
    const Numbers bodies = numbers(replayed);
    ASSERT_GT(bodies.size(), expected.size());
    EXPECT_GE(bodies.back(), committed_before);
    EXPECT_EQ(bodies, range(19'801, bodies.back()));
    replayed.resize(expected.size());
    EXPECT_TRUE(unmarked(std::move(replayed)) == expected);
  }
  const int last = writer.stop();
  wait_until_confirmed();
  for (const Message& message : take_all()) live.push_back(message);
  EXPECT_EQ(numbers(live), range(kEvents + 1, last));
}

TEST_P(Replay, TakesEveryKindOfPosition) {
  const Messages sent = deliver_pairs(3);
  const std::string from_status = status("confirmed_lsn");
  insert();
  const std::string from_server = wal_lsn();
  insert();
  std::string lower_case = sent[3].lsn();
  std::ranges::transform(lower_case, lower_case.begin(), [](unsigned char letter) { return std::tolower(letter); });

  EXPECT_EQ(replay({"--from-lsn", "earliest"}), range(1, 8));
  EXPECT_EQ(replay({"--from-lsn", status("earliest_replay_lsn")}), range(1, 8));
  EXPECT_EQ(replay({"--from-lsn", lower_case, "--to-lsn", sent[4].lsn()}), range(3, 6));
  EXPECT_EQ(replay({"--from-lsn", lower_case, "--to-lsn", lower_case}), range(3, 4));
  EXPECT_EQ(replay({"--from-lsn", sql.value("SELECT '" + lower_case + "'::pg_lsn + 1")}), range(5, 8));
  EXPECT_EQ(replay({"--from-lsn", from_status}), range(7, 8));
  EXPECT_EQ(replay({"--from-lsn", from_server}), Numbers{8});
  EXPECT_EQ(replay({"--from-lsn", wal_lsn()}), Numbers{});
  EXPECT_EQ(status("confirmed_lsn"), from_status);
  wait_until_no_copy_is_left();
}

TEST_P(Replay, SelectsByCommitTime) {
  deliver_pairs(1);
  Sql slow(postgres_url);
  slow("BEGIN; " + kInsertEvents + "VALUES ('order', 0, 'placed', '0')");
  const std::string since = now();
  insert();
  slow("COMMIT");
  const std::string until = now();
  insert();
  EXPECT_EQ(replay({"--since", since}), (Numbers{3, 0, 4}));
  EXPECT_EQ(replay({"--since", since, "--until", until}), (Numbers{3, 0}));
  EXPECT_EQ(replay({"--from-lsn", "earliest", "--until", since}), range(1, 2));
  EXPECT_EQ(replay({"--since", "1ms"}), Numbers{});
  EXPECT_EQ(replay({"--since", since, "--until", "1ms"}), (Numbers{3, 0, 4}));
}

TEST_P(Replay, RefusesARangeThatItCannotServeInFull) {
  deliver_pairs(1);
  const Strings way_out = {status("earliest_replay_lsn"), "backfill"};
  EXPECT_TRUE(exits(3, command({"replay", "--from-lsn", "0/1"}), way_out));
  EXPECT_TRUE(exits(3, command({"replay", "--since", "90m"}), way_out));
  EXPECT_TRUE(exits(3, command({"replay", "--since", "2001-01-01T00:00:00+02:00"}), way_out));
  for (const Strings& flags : std::vector<Strings>{{},
                                                   {"--from-lsn", "FFFF/0"},
                                                   {"--from-lsn", "yesterday"},
                                                   {"--from-lsn", "earliest", "--to-lsn", "FFFF/0"},
                                                   {"--from-lsn", wal_lsn(), "--to-lsn", "0/1"},
                                                   {"--since", "2999-01-01T00:00:00Z"},
                                                   {"--since", "2001-01-01T00:00:00"},
                                                   {"--from-lsn", "earliest", "--until", "2999-01-01T00:00:00Z"}}) {
    EXPECT_TRUE(exits(2, command(Strings{"replay"} + flags))) << testing::PrintToString(flags);
  }
  EXPECT_EQ(depth(), 0U);
}

TEST_P(Replay, EndsWithWhatWasCommittedWhenItBegan) {
  sql("SET synchronous_commit = off");
  insert(40);
  Process& replaying = spawn({"replay", "--from-lsn", "earliest", "--rate", "40"});
  wait_until("the replay has begun", [&] { return depth() > 0; });
  insert();
  EXPECT_TRUE(exits(0, replaying.wait(), {"40 confirmed"}));
  EXPECT_EQ(numbers(take_all()), range(1, 40));
}

TEST_P(Replay, NeedsOnlyOneOfTheTwoSlots) {
  const Messages sent = deliver_pairs(1);
  insert();
  sql("SELECT pg_copy_logical_replication_slot('" + slot + "', '" + slot + "_spare')");
  drop_slot(slot);
  EXPECT_EQ(replay({"--from-lsn", "earliest"}), range(1, 3));
  sql("SELECT pg_copy_logical_replication_slot('" + slot + "_spare', '" + slot + "')");
  drop_slot(history_slot());
  EXPECT_EQ(replay({"--from-lsn", "earliest"}), Numbers{3});
  EXPECT_TRUE(exits(3, command({"replay", "--from-lsn", sent[0].lsn()}), {status("confirmed_lsn"), "backfill"}));
}

TEST_P(Replay, LeavesNoSlotWhenKilled) {
  insert(1000);
  Process& replaying = spawn({"replay", "--from-lsn", "earliest", "--rate", "10"});
  take(1);
  EXPECT_EQ(slots().size(), 3U);
  replaying.signal(SIGKILL);
  wait_until_no_copy_is_left();
}

TEST_P(Replay, NeverCleansUp) {
  insert(2);
  ASSERT_TRUE(exits(0, command({"replay", "--from-lsn", "earliest"}, {"OUTBOX_RELAY_AFTER_CONFIRM=delete"})));
  EXPECT_EQ(numbers(take_all()), range(1, 2));
  EXPECT_EQ(rows(), range(1, 2));
}

}  // namespace
}  // namespace outbox::test
