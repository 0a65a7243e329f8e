#include <algorithm>

#include "tests/support/fixture.h"

namespace outbox::test {
namespace {

testing::AssertionResult warns_of(const std::string& subject, const std::string& log) {
  const bool found =
      std::ranges::any_of(lines(log), [&](const std::string& line) { return mentions(line, {"warn", subject}); });
  return testing::AssertionResult(found) << log;
}

class History : public RelayTest {};
FOR_EACH_PLUGIN(History);

TEST_P(History, InitAddsItToAnAdoptedSlot) {
  sql(read_file(OUTBOX_SOURCE_DIR "/schemas/outbox.sql"));
  sql("CREATE PUBLICATION " + slot + " FOR TABLE outbox");
  sql("SELECT pg_create_logical_replication_slot('" + slot + "', '" + plugin + "')");
  insert(2);
  init();
  EXPECT_EQ(sql.value(history_query("plugin")), plugin);
  const Messages sent = drain();
  ASSERT_EQ(numbers(sent), range(1, 2));
  init();
  EXPECT_EQ(unmarked(deliver({"replay", "--from-lsn", "earliest"})), sent);
}

TEST_P(History, ZeroKeepsItAtTheConfirmedPosition) {
  init();
  start(kFrequentChecks + Strings{"--history", "0"});
  insert();
  const std::string lsn = take(1)[0].lsn();
  sql.wait_until(history_query("confirmed_flush_lsn > '" + lsn + "'"));
  EXPECT_TRUE(exits(3, command({"replay", "--from-lsn", lsn}), {"backfill"}));
}

TEST_P(History, StatusDatesItWithoutAnyEvent) {
  const std::string before = now();
  init();
  Process& relay = start(kFrequentChecks + Strings{"--history", "0"});
  const std::string begun = wal_lsn();
  sql.wait_until(history_query("confirmed_flush_lsn > '" + begun + "'"));
  relay.stop();
  start(kFrequentChecks).wait_for_log("of history");
  write_wal(1);
  wait_until_confirmed();
  wait_until("history has a time", [&] { return status("earliest_replay_time") != "null"; });
  const std::string time = status("earliest_replay_time");
  EXPECT_TRUE(sql.holds("'" + time + "' BETWEEN date_trunc('second', '" + before + "'::timestamptz) AND now() + '1s'"))
      << time;
  EXPECT_EQ(status("earliest_replay_lsn"), sql.value(history_query("confirmed_flush_lsn")));
  EXPECT_GT(std::stoll(status("history_bytes")), 1'000'000);
  EXPECT_TRUE(exits(0, command({"status"}), {status("earliest_replay_lsn"), time.substr(0, 10)}));
  sql.wait_until("now() > '" + time + "'");
  insert();
  EXPECT_TRUE(exits(0, command({"replay", "--since", time}), {"1 confirmed"}));
}

TEST_P(History, RunLogsPositionsToReplayFrom) {
  init();
  const std::string initial = status("confirmed_lsn");
  Process& relay = start(kFrequentChecks);
  EXPECT_TRUE(mentions(relay.err(), {initial}));
  insert();
  const std::uint64_t delivered = parse_lsn(take(1)[0].lsn());
  wait_until("a later position is logged",
             [&] { return parse_lsn(lsn_after("confirmed LSN ", relay.err())) > delivered; });
  const std::string at_stop = lsn_after("stopped at LSN ", relay.stop().err);
  EXPECT_EQ(at_stop, status("confirmed_lsn"));
}

class HistoryOnItsOwnServer : public PrivatePostgresTest {
 protected:
  void configure(const std::string& setting) {
    sql("ALTER SYSTEM SET " + setting);
    postgres.stop();
    postgres.start();
  }
};
FOR_ONE_PLUGIN(HistoryOnItsOwnServer);

TEST_P(HistoryOnItsOwnServer, RetainedWalStaysWithinItsBound) {
  constexpr std::uint64_t kHistory = 8 << 20;
  init();
  start(kFrequentChecks + Strings{"--history", std::to_string(kHistory)});
  const std::uint64_t origin = parse_lsn(wal_lsn());
  const std::string confirmed = "(" + slot_query("confirmed_flush_lsn") + ")";
  std::uint64_t longest_step = 0;
  int events = 0;
  for (std::uint64_t position = origin; position - origin < 10 * kHistory; ++events) {
    write_wal(2);
    insert();
    wait_until_confirmed();
    const std::uint64_t previous = std::exchange(position, parse_lsn(wal_lsn()));
    longest_step = std::max(longest_step, position - previous);
    // A step is both the longest transaction and the gap between checkpoints. Waiting removes the term for intervals.
    const std::uint64_t bound = kHistory + 2 * longest_step;
    sql.wait_until(history_query(confirmed + " - restart_lsn <= " + std::to_string(bound)));
  }
  EXPECT_GE(sql.number(history_query(confirmed + " - confirmed_flush_lsn")), kHistory);
  const Messages sent = take_all();
  ASSERT_EQ(numbers(sent), range(1, events));
  EXPECT_TRUE(exits(3, command({"replay", "--from-lsn", sent.front().lsn()}), {"backfill"}));
  EXPECT_EQ(numbers(deliver({"replay", "--from-lsn", sent[sent.size() - 3].lsn()})), range(events - 2, events));
}

TEST_P(HistoryOnItsOwnServer, WithNoFreeSlotDeliveryGoesOn) {
  configure("max_replication_slots = 1");
  EXPECT_TRUE(exits(0, command({"init", "--plugin", plugin}), {"max_replication_slots"}));
  declare_queue(kQueue, "#");
  Process& relay = start(kFrequentChecks);
  wait_until("the relay warns", [&] { return warns_of("history", relay.err()); });
  insert();
  EXPECT_EQ(numbers(take(1)), Numbers{1});
  EXPECT_EQ(slots(), Strings{slot});
  EXPECT_TRUE(exits(0, relay.stop()));
}

TEST_P(HistoryOnItsOwnServer, InvalidatedHistoryStartsAfreshButALostLiveSlotIsAGap) {
  configure("max_slot_wal_keep_size = '32MB'");
  init();
  const auto end_segment = [&] {
    sql("SELECT pg_logical_emit_message(true, 'test', ''); SELECT pg_switch_wal(); CHECKPOINT");
  };
  const auto outrun = [&](const std::string& query, const std::function<void()>& after_each_segment) {
    wait_until("the slot is invalidated", [&] {
      end_segment();
      after_each_segment();
      return sql.holds(query);
    });
  };
  outrun(history_query("wal_status = 'lost'"), [&] {
    for (int pass = 0; pass < 2; ++pass)
      sql("SELECT pg_replication_slot_advance('" + slot + "', pg_current_wal_lsn())");
  });
  forget_position();
  insert();
  Process& relay = start(kFrequentChecks);
  wait_until("the relay warns", [&] { return warns_of("max_slot_wal_keep_size", relay.err()); });
  sql.wait_until(history_query("wal_status <> 'lost' AND confirmed_flush_lsn IS NOT NULL"));
  insert();
  const Messages sent = take(2);
  EXPECT_EQ(numbers(deliver({"replay", "--from-lsn", sent[1].lsn()})), Numbers{2});
  EXPECT_TRUE(exits(0, relay.stop()));

  outrun(slot_query("wal_status = 'lost'"), [] {});
  EXPECT_TRUE(exits(3, command({"run"}), {slot, "--accept-gap", "backfill"}));
  EXPECT_TRUE(exits(3, command({"init"}), {"--accept-gap"}));
  init({"--accept-gap"});
  EXPECT_TRUE(exits(3, command({"replay", "--from-lsn", sent[1].lsn()}), {"backfill"}));
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{3});
}

}  // namespace
}  // namespace outbox::test
