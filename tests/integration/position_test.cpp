// The record of the position: what it spares, who may write it, and what it costs.
#include "tests/support/fixture.h"
#include "tests/support/monitor.h"
#include "tests/support/parking.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

class Restarts : public PrivatePostgresTest {
 protected:
  void restart() {
    postgres.stop();
    postgres.start();
  }
};
FOR_EACH_PLUGIN(Restarts);

TEST_P(Restarts, RepeatNothingAfterACleanStop) {
  init();
  for (int round = 0; round < 4; ++round) {
    insert(500);
    EXPECT_EQ(numbers(drain()), range(round * 500 + 1, round * 500 + 500));
    round % 2 == 0 ? postgres.stop() : postgres.kill();
    postgres.start();
  }
  EXPECT_TRUE(exits(0, command({"teardown", "--yes"}))) << "what the record covers is not undelivered";
}

TEST_P(Restarts, RepeatNothingUnderARelayThatDidNotSeeTheOlderEvents) {
  init();
  insert();
  drain();
  Process& relay = start();
  insert_separately(300);
  wait_until_confirmed();
  restart();
  insert();
  wait_until_confirmed();
  relay.stop();
  EXPECT_EQ(numbers(take_all()), range(2, 302));
}

TEST_P(Restarts, RepeatNothingAfterTheTeardownOfAnotherSlot) {
  init();
  const std::string other = std::exchange(slot, name + "_by_sql");
  create_slot_by_sql();
  insert(10);
  EXPECT_EQ(numbers(drain()), range(1, 10));
  const std::string by_sql = std::exchange(slot, other);
  ASSERT_TRUE(exits(0, command({"teardown", "--yes", "--force"})));
  postgres.kill();
  postgres.start();
  slot = by_sql;
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{11});
}

TEST_P(Restarts, DoNotBringBackAnEventThatWasParkedOrDiscarded) {
  init_for_placed_only(*this);
  Process& relay = start(kHold);
  const std::string id = insert_event(*this, 100, {{"event_type", "'unheard'"}});
  relay.wait_for_log("holding message");
  ASSERT_TRUE(exits(0, command({"parked", "add", id})));
  ASSERT_TRUE(exits(0, command({"parked", "discard", id})));
  wait_until_confirmed();
  declare_queue("late", "order.unheard");
  restart();
  insert();
  EXPECT_EQ(numbers(take(1)), Numbers{1});
  EXPECT_EQ(depth("late"), 0U);
  EXPECT_EQ(relay.count_logged("holding message"), 1U);
}

TEST_P(Restarts, AnIdleRelayDoesNotFeedOnItsOwnRecords) {
  init();
  require_frequent_reports();
  start(kFrequentChecks + Strings{"--history", "0"});
  insert();
  wait_until_confirmed();
  sql.wait_until("SELECT settled_lsn::pg_lsn + 65536 > pg_current_wal_lsn() FROM outbox_relay.positions");
  const std::string written = sql.value("SELECT xmin FROM outbox_relay.positions");
  // The record's own WAL has reached the relay, which has then had many turns to record again.
  wait_until_reported();
  wait_for_reports(3);
  EXPECT_EQ(sql.value("SELECT xmin FROM outbox_relay.positions"), written);
}

TEST_P(Restarts, ALockedRecordDoesNotHoldUpAShutdown) {
  init();
  Process& relay = start();
  Sql locker(postgres.url(name));
  locker("BEGIN; LOCK outbox_relay.positions IN SHARE MODE");
  insert();
  sql.wait_until("EXISTS (SELECT FROM pg_locks WHERE NOT granted)");
  restart();
  insert();
  wait_until_confirmed();
  EXPECT_EQ(first_deliveries(take_all()), range(1, 2));
  EXPECT_TRUE(exits(0, relay.stop()));
}

class Record : public RelayTest {};
FOR_EACH_PLUGIN(Record);

TEST_P(Record, CleanStopsInsideATransactionRepeatNothing) {
  constexpr int kRows = 6000;
  Proxy link(broker.port());
  init();
  insert(kRows);
  // Slow enough that no stop can finish the transaction.
  link.delay(50ms);
  amqp_url = broker.url(name, {.port = link.port()});
  for (int stop = 0; stop < 2; ++stop) {
    const std::size_t before = depth();
    Process& relay = start({"--max-in-flight", "20"});
    wait_until("it delivers", [&] { return depth() > before; });
    EXPECT_TRUE(exits(0, relay.stop()));
  }
  ASSERT_LT(depth(), kRows);
  amqp_url = broker.url(name);
  EXPECT_TRUE(exits(0, command({"run", "--drain"}), {"events of the next transaction"}));
  const Messages messages = take_all();
  EXPECT_EQ(numbers(messages), range(1, kRows));
  EXPECT_EQ(messages.back().seq(), kRows - 1);
}

TEST_P(Record, AnOrdinalDoesNotOutliveAChangeOfPrefix) {
  init_for_placed_only(*this);
  sql(R"(BEGIN; SELECT pg_logical_emit_message(true, 'events', '{"aggregate_type": "order", "event_type": "placed", "payload": 100}'))");
  insert();
  insert(1, "unheard");
  sql("COMMIT");
  Process& relay = start(kHold);
  sql.wait_until("SELECT settled_events = 1 FROM outbox_relay.positions");
  relay.stop();
  take_all();
  EXPECT_EQ(numbers(drain({"--message-prefix", "events", "--on-unroutable", "drop"})), (Numbers{100, 1}));
}

TEST_P(Record, IsWrittenOnlyByTheUserWhoseSenderHoldsTheSlot) {
  init();
  const std::string login = create_role("LOGIN REPLICATION");
  const auto record_as = [&](const std::string& url, const std::string& pid) {
    Sql{url}("SELECT outbox_relay.record_position('" + slot + "', " + pid +
             ", pg_current_wal_lsn(), NULL, NULL, 0, '', '', false)");
  };
  Process& other = start();
  EXPECT_THROW(record_as(postgres.url(name, {login}), sql.value(slot_query("active_pid"))), std::runtime_error);
  EXPECT_THROW(record_as(postgres.url(name), "pg_backend_pid()"), std::runtime_error);
  EXPECT_THROW(Sql{postgres.url(name, {login})}("UPDATE outbox_relay.positions SET settled_events = 1"),
               std::runtime_error);
  record_as(postgres.url(name), sql.value(slot_query("active_pid")));
  other.stop();

  postgres_url = postgres.url(name, {login});
  insert();
  const std::string lsn = drain().at(0).lsn();
  EXPECT_GT(parse_lsn(status("recorded_lsn")), parse_lsn(lsn));
}

TEST_P(Record, WhileItCannotBeWrittenDeliveryGoesOnAndTheSlotWaits) {
  const Monitor monitor;
  init();
  postgres_url = postgres.url(name, {create_role("LOGIN REPLICATION")});
  sql("REVOKE EXECUTE ON FUNCTION outbox_relay.record_position FROM PUBLIC");
  const std::uint64_t before = confirmed_lsn();
  require_frequent_reports();
  Process& relay = start(monitor.flags());
  insert(3);
  EXPECT_EQ(numbers(take(3)), range(1, 3));
  relay.wait_for_log("cannot record the position");
  monitor.wait_for_more_than("position_record_wait_seconds", 1);
  monitor.wait_for_readiness(200);
  wait_until_reported();
  EXPECT_EQ(confirmed_lsn(), before);

  sql("GRANT EXECUTE ON FUNCTION outbox_relay.record_position TO PUBLIC");
  wait_until_confirmed();
  monitor.wait_for("position_record_wait_seconds", 0);
}

TEST_P(Record, IsNeverSeenBehindAMovingSlot) {
  init();
  start(kFrequentChecks);
  for (int look = 0; look < 30; ++look) {
    insert();
    ASSERT_TRUE(exits(0, command({"status"})));
  }
}

TEST_P(Record, IdsThatAnOlderSlotKeepsAndThatCouldCollideAreWarnedOf) {
  sql("CREATE TABLE outbox (payload text)");
  create_slot_by_sql();
  const Strings flags = {"--message-prefix", "events"};
  EXPECT_TRUE(exits(0, command(Strings{"init", "--plugin", plugin} + flags), {"no id column", "--id-prefix"}));
  declare_queue(kQueue, "#");
  EXPECT_TRUE(exits(0, command(Strings{"check"} + flags), {"no id column", "ADD id uuid"}));
  EXPECT_TRUE(exits_without(0, command(Strings{"check", "--id-prefix", "b:"} + flags), {"no id column"}));
  sql("INSERT INTO outbox VALUES ('1')");
  const Message message = drain(flags + Strings{"--id-prefix", "b:"}).at(0);
  EXPECT_EQ(message.id(), "b:" + message.lsn() + "-0");
}

TEST_P(Record, APrefixedIdStillFindsItsRow) {
  init();
  insert();
  const std::string id = id_of(1);
  EXPECT_EQ(drain({"--id-prefix", "eu:", "--after-confirm", "delete"}).at(0).id(), "eu:" + id);
  EXPECT_EQ(rows(), Numbers{});
}

}  // namespace
}  // namespace outbox::test
