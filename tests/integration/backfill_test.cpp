#include <algorithm>

#include "tests/support/fixture.h"

namespace outbox::test {
namespace {

class Backfill : public SandboxTest {
 protected:
  void SetUp() override { init(); }
  Numbers backfill(const Strings& flags) { return numbers(deliver(Strings{"backfill"} + flags)); }
};

TEST_F(Backfill, SelectsAndOrdersRows) {
  insert(4);
  sql("UPDATE outbox SET created_at = created_at - aggregate_id::int * interval '1 day'");
  const std::uint64_t position = confirmed_lsn();
  EXPECT_EQ(backfill({"--all"}), (Numbers{4, 3, 2, 1}));
  EXPECT_EQ(backfill({"--all", "--order-by", "aggregate_id"}), range(1, 4));
  EXPECT_EQ(backfill({"--where", "aggregate_id = '1' OR aggregate_id LIKE '3%'"}), (Numbers{3, 1}));
  EXPECT_EQ(backfill({"--where", "false"}), Numbers{});
  EXPECT_EQ(rows("dispatched_at IS NULL"), range(1, 4));
  EXPECT_EQ(confirmed_lsn(), position);
}

TEST_F(Backfill, OrdersByIdWithoutACreationTime) {
  sql("CREATE TABLE plain (id int PRIMARY KEY, event_type text DEFAULT 'placed', payload text);"
      "INSERT INTO plain (id, payload) VALUES (10, '10'), (9, '9'), (11, '11')");
  slot += "_unused";
  EXPECT_EQ(backfill({"--all", "--table", "plain"}), range(9, 11));
}

TEST_F(Backfill, RefusesWrongUsage) {
  insert();
  EXPECT_TRUE(exits(2, command({"backfill"}), {"--where", "--all"}));
  EXPECT_TRUE(exits(2, command({"backfill", "--all", "--where", "true"})));
  EXPECT_TRUE(exits(2, command({"backfill", "--where", "colour = 'red'"}), {"colour"}));
  EXPECT_TRUE(exits(2, command({"backfill", "--where", "created_at >"})));
  EXPECT_TRUE(exits(2, command({"backfill", "--all", "--order-by", "colour"}), {"colour"}));
  EXPECT_TRUE(exits(2, command({"backfill", "--all", "--column", "id="}), {"id"}));
  EXPECT_EQ(depth(), 0U);
}

TEST_F(Backfill, CleansUpOnlyTheRowsThatItSent) {
  insert_separately(3);
  EXPECT_EQ(backfill({"--where", "aggregate_id = '1'", "--after-confirm", "mark"}), Numbers{1});
  EXPECT_EQ(backfill({"--all", "--match", "aggregate_id=2", "--after-confirm", "delete"}), Numbers{2});
  EXPECT_EQ(rows("dispatched_at IS NOT NULL"), Numbers{1});
  EXPECT_EQ(rows("dispatched_at IS NULL"), Numbers{3});
}

TEST_F(Backfill, ResumesAmongEquallyOldRowsAndKeepsItsCondition) {
  insert(300);
  insert(1, "paid");
  Process& sender = spawn({"backfill", "--where", "event_type = 'placed' OR false", "--rate", "20"});
  wait_until("some are sent", [&] { return depth() >= 5; });
  const Outcome outcome = sender.stop();
  ASSERT_TRUE(exits(1, outcome));
  Numbers sent = first_deliveries(deliver(Strings{"backfill"} + shell_words(after_last("resume with ", outcome.err))));
  std::ranges::sort(sent);
  EXPECT_EQ(sent, range(1, 300));
}

TEST_F(Backfill, NeedsLessMemoryThanTheTableHolds) {
  constexpr std::size_t kTableBytes = 100'000'000;
  sql("ALTER TABLE outbox ALTER payload TYPE text");
  sql(kInsertEvents + "SELECT 'order', n, 'events', rpad(n::text, 50000) FROM generate_series(1, 2000) n");
  insert(1, "unroutable");  // keeps the process alive to be measured
  Process& sender = spawn({"backfill", "--all", "--exchange", "", "--routing-key", "{event_type}"});
  wait_until("the rest is sent", [&] { return !sender.running() || depth() == 2000; });
  EXPECT_LT(sender.peak_rss_bytes(), kTableBytes * 3 / 4);
}

class BackfillAndSlot : public RelayTest {};
FOR_EACH_PLUGIN(BackfillAndSlot);

TEST_P(BackfillAndSlot, SendTheSameMessages) {
  init();
  sql(R"(INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload, headers)
         VALUES ('order', 'é', 'placed', '{"total": 1.10, "note": "a\n\"b\""}', '{"tenant": 7, "reply_to": "me"}'))");
  sql(kInsertEvents + "VALUES ('order', '', 'emptied', NULL)");
  Messages streamed = drain();
  ASSERT_EQ(streamed.size(), 2U);
  for (Message& message : streamed) {
    message.headers.erase("outbox_lsn");
    message.headers.erase("outbox_seq");
  }
  EXPECT_EQ(unmarked(deliver({"backfill", "--all"})), streamed);
}

TEST_P(BackfillAndSlot, ATakeOverMovesTheSlotOnlyWhenItIsFreeAndAllIsConfirmed) {
  init();
  const Strings take_over = {"backfill", "--all", "--take-over", "--timeout", "1s"};
  Process& relay = start();
  EXPECT_TRUE(exits(1, command(take_over), {slot}));
  relay.stop();
  sql.wait_until(slot_query("NOT active"));
  insert_separately(2);
  const std::uint64_t position = confirmed_lsn();
  EXPECT_TRUE(exits(1, command(take_over + Strings{"--exchange", "", "--routing-key", "nowhere"}), {id_of(1)}));
  EXPECT_EQ(confirmed_lsn(), position);
  EXPECT_TRUE(exits(2, command(take_over + Strings{"--dry-run"}), {"cannot go with --dry-run"}));
  EXPECT_EQ(confirmed_lsn(), position);
  EXPECT_EQ(numbers(deliver({"backfill", "--all", "--take-over"})), range(1, 2));
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{3});
}

}  // namespace
}  // namespace outbox::test
