// What --on-unroutable and --on-invalid do with an event, in each verb that publishes.
#include "tests/support/parking.h"

#include <csignal>

#include "tests/support/fixture.h"

namespace outbox::test {
namespace {

class ParkedEvent : public RelayTest {};
FOR_EACH_PLUGIN(ParkedEvent);

TEST_P(ParkedEvent, IsRetriedAsTheMessageItWouldHaveBeen) {
  init();
  sql("ALTER TABLE outbox ALTER payload TYPE bytea USING NULL, ADD note text");
  insert_event(*this, 1);
  insert_event(*this, 0, {{"payload", R"('\x00ff275c0a')"}, {"headers", R"('{"név": [1, "é\n"]}')"}});
  insert_event(*this, 0, {{"payload", "NULL"}});
  sql("TRUNCATE outbox");
  const Messages originals = drain();
  ASSERT_EQ(originals.size(), 3U);

  ASSERT_TRUE(
      exits(0, command(Strings{"replay", "--from-lsn", "earliest", "--exchange", "amq.topic"} + kParkUnroutable)));
  ASSERT_EQ(parked(*this).size(), 3U);
  EXPECT_EQ(parked(*this, "commit_lsn")[1], originals[1].lsn());
  EXPECT_EQ(parked(*this, "fields -> 'note'")[1], "null");
  Messages retried = deliver({"parked", "retry", "--all"});
  for (Message& message : retried) message.headers.erase("outbox_replay");
  EXPECT_EQ(retried, originals);
}

class Parking : public SandboxTest {
 protected:
  void SetUp() override { init_for_placed_only(*this); }

  // Events 1 to 3, of which 2 is unroutable. Returns its id.
  std::string insert_around_an_unroutable() {
    insert();
    insert(1, "paid");
    insert();
    return id_of(2);
  }

  void expect_only_the_neighbours_from(const Strings& arguments, const std::string& notice) {
    EXPECT_TRUE(exits(0, command(arguments), {notice}));
    EXPECT_EQ(numbers(take_all()), (Numbers{1, 3}));
  }
};

TEST_F(Parking, ParkKeepsTheEventAndTheReasonAndGoesOn) {
  const std::string id = insert_around_an_unroutable();
  expect_only_the_neighbours_from(Strings{"run", "--drain"} + kParkUnroutable, "parked message " + id);
  ASSERT_EQ(parked(*this), Strings{id});
  EXPECT_TRUE(mentions(parked(*this, "reason")[0], {"order.paid"}));
  EXPECT_EQ(parked(*this, "concat_ws(' ', slot, fields ->> 'event_type', fields ->> 'payload')")[0], slot + " paid 2");
  EXPECT_EQ(drain(), Messages{});
}

TEST_F(Parking, DropLogsTheEventAndGoesOn) {
  const std::string id = insert_around_an_unroutable();
  expect_only_the_neighbours_from({"run", "--drain", "--on-unroutable", "drop"}, "dropped message " + id);
  EXPECT_EQ(parked(*this), Strings{});
  declare_queue(kQueue, "#");
  EXPECT_EQ(drain(), Messages{});
}

TEST_F(Parking, TheSlotWaitsForTheEntryAndACrashLosesNothing) {
  require_frequent_reports();
  Process& relay = start(kParkUnroutable);
  Sql blocker(postgres_url);
  blocker("BEGIN; LOCK outbox_relay.parked IN SHARE MODE");
  const std::string id = insert_around_an_unroutable();
  sql.wait_until(
      "EXISTS (SELECT FROM pg_locks WHERE relation = 'outbox_relay.set_aside_events'::regclass AND NOT granted)");
  wait_until_reported();
  const std::uint64_t held_at = confirmed_lsn();
  relay.signal(SIGKILL);
  relay.wait();
  // The dead relay's insert may still commit, so its successor can meet the entry.
  blocker("COMMIT");

  EXPECT_EQ(first_deliveries(drain(kParkUnroutable)), (Numbers{1, 3}));
  ASSERT_EQ(parked(*this), Strings{id});
  EXPECT_LE(held_at, parse_lsn(parked(*this, "commit_lsn")[0]));
}

TEST_F(Parking, AFailingInsertHoldsTheEventUntilItWorks) {
  sql("ALTER TABLE outbox_relay.set_aside_events ADD CONSTRAINT out_of_order CHECK (false)");
  const std::string id = insert_around_an_unroutable();
  const Outcome outcome = command(Strings{"run", "--drain", "--timeout", "1s"} + kParkUnroutable);
  EXPECT_TRUE(exits(1, outcome, {"out_of_order"}));
  sql("ALTER TABLE outbox_relay.set_aside_events DROP CONSTRAINT out_of_order");
  drain(kParkUnroutable);
  EXPECT_EQ(parked(*this), Strings{id});
}

TEST_F(Parking, ANackIsNeverParked) {
  declare_queue("full", "order.paid", R"({"x-max-length": 1, "x-overflow": "reject-publish"})");
  insert(2, "paid");
  start(kParkInvalid + kParkUnroutable).wait_for_log("deferred message " + id_of(2));
  EXPECT_EQ(numbers(take(1, "full")), Numbers{1});
  EXPECT_EQ(numbers(take(1, "full")), Numbers{2});
  EXPECT_EQ(parked(*this), Strings{});
}

TEST_F(Parking, IsRefusedAtStartWithoutTheTable) {
  sql("DROP TABLE outbox_relay.set_aside_events CASCADE");
  EXPECT_TRUE(exits(2, command(Strings{"run"} + kParkUnroutable), {"incomplete", "init"}));
  EXPECT_TRUE(exits(3, command({"init"}), {"set_aside_events"}));
  init({"--accept-gap"});
  EXPECT_TRUE(exits(0, command(Strings{"run", "--drain"} + kParkUnroutable)));
}

TEST_F(Parking, ReplayParksWithoutMovingTheSlot) {
  const std::string id = insert_around_an_unroutable();
  const std::uint64_t before = confirmed_lsn();
  const Strings replay = Strings{"replay", "--from-lsn", "earliest"} + kParkUnroutable;
  expect_only_the_neighbours_from(replay, "parked message " + id);
  EXPECT_EQ(parked(*this), Strings{id});
  EXPECT_EQ(confirmed_lsn(), before);
}

TEST_F(Parking, AnEventParkedAgainKeepsItsOneCorrectedEntry) {
  insert_around_an_unroutable();
  drain(kParkUnroutable);
  sql(R"(UPDATE outbox_relay.parked SET fields = fields || '{"event_type": "placed", "headers": {"fixed": true}}')");
  deliver(Strings{"replay", "--from-lsn", "earliest"} + kParkUnroutable);
  const Messages retried = deliver({"parked", "retry", "--all"});
  ASSERT_EQ(numbers(retried), Numbers{2});
  EXPECT_EQ(retried[0].headers.at("fixed"), (Field{'t', "true"}));
}

TEST_F(Parking, AParkedRowIsMarkedOnlyByItsRetry) {
  const Strings mark = {"--after-confirm", "mark"};
  insert_around_an_unroutable();
  drain(mark + kParkUnroutable);
  EXPECT_EQ(rows("dispatched_at IS NULL"), Numbers{2});
  declare_queue(kQueue, "#");
  EXPECT_EQ(numbers(deliver(Strings{"parked", "retry", "--all"} + mark)), Numbers{2});
  EXPECT_EQ(rows("dispatched_at IS NULL"), Numbers{});
}

TEST_F(Parking, BackfillParksRowsThatCanBeRetried) {
  const std::string id = insert_around_an_unroutable();
  expect_only_the_neighbours_from(Strings{"backfill", "--all"} + kParkUnroutable, "parked message " + id);
  declare_queue(kQueue, "#");
  const Messages retried = deliver({"parked", "retry", id});
  ASSERT_EQ(numbers(retried), Numbers{2});
  EXPECT_FALSE(retried[0].headers.contains("outbox_lsn"));
}

TEST_F(Parking, TeardownRefusesWhileEntriesExist) {
  const std::string id = insert_around_an_unroutable();
  drain(kParkUnroutable);
  EXPECT_TRUE(exits(1, command({"teardown", "--yes"}), {"parked"}));
  EXPECT_EQ(slots(), (Strings{slot, history_slot()}));
  ASSERT_TRUE(exits(0, command({"parked", "discard", id})));
  EXPECT_TRUE(exits(0, command({"teardown", "--yes"})));
  EXPECT_EQ(slots(), Strings{});
}

}  // namespace
}  // namespace outbox::test
