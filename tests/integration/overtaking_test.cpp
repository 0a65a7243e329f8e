// No command overtakes an event that is set aside, and none is stopped by another key's.
#include <algorithm>

#include "tests/support/fixture.h"
#include "tests/support/monitor.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

class Overtaking : public SandboxTest {
 protected:
  void SetUp() override {
    init();
    declare_queue("full", "#");
  }

  // Defers all that has been inserted. The queue "full" then takes what is sent.
  void defer_all() {
    limit_full_queue(*this, 0);
    drain();
    limit_full_queue(*this, -1);
  }

  Numbers sent_by(int status, const Strings& arguments, const Strings& words = {}) {
    EXPECT_TRUE(exits(status, command(arguments), words));
    return numbers(take_all("full"));
  }
};

TEST_F(Overtaking, ARetrySendsOnlyWhatMatchesAndIsInTurnEachOnce) {
  sql(kInsertEvents +
      "SELECT 'order', n % 10, CASE WHEN n <= 30 OR n % 3 = 0 THEN 'refunded' ELSE 'paid' END, "
      "to_jsonb(n) FROM generate_series(1, 4000) n");
  defer_all();
  Numbers sent = sent_by(1, {"parked", "retry", "--deferred", "--match", "event_type=refunded"}, {"were not sent"});
  std::ranges::sort(sent);
  Numbers in_turn = range(1, 30);
  in_turn.insert(in_turn.end(), {33, 36, 39});
  EXPECT_EQ(sent, in_turn);

  std::map<int, int> last;
  const Numbers rest = sent_by(0, {"parked", "retry", "--deferred", "--all"});
  for (const int number : rest) EXPECT_LT(std::exchange(last[number % 10], number), number);
  EXPECT_EQ(rest.size(), 4000 - in_turn.size());
}

TEST_F(Overtaking, ARetryThatFailsLeavesTheRestOfItsKey) {
  insert_for(*this, 1, 1, "placed", {{"payload", "rpad('1', 200, '0')::jsonb"}});
  insert_for(*this, 1, 2);
  insert_for(*this, 2, 3);
  defer_all();
  EXPECT_EQ(
      sent_by(1, {"parked", "retry", "--deferred", "--all", "--max-message-size", "100"}, {"2 messages are still"}),
      Numbers{3});
  EXPECT_TRUE(exits(2, command({"parked", "discard", "--deferred"}, {"OUTBOX_RELAY_MATCH=event_type=placed"})));
}

TEST_F(Overtaking, ABackfillGoesByWhatTheTableHoldsOfEachKey) {
  insert_for(*this, 1, 1);
  defer_all();
  insert_for(*this, 1, 2);
  insert_for(*this, 2, 3);
  const Strings later = {"backfill", "--where", "payload = '2'"};
  sql("SELECT outbox_relay.note_gap('" + slot + "', 'rows were left out')");
  EXPECT_EQ(sent_by(1, later, {id_of(2), "could overtake"}), Numbers{});
  EXPECT_EQ(sent_by(0, {"backfill", "--where", "aggregate_id = '2'"}), Numbers{3});
  EXPECT_EQ(sent_by(0, {"backfill", "--all"}), range(1, 3));
  EXPECT_EQ(sent_by(0, later + Strings{"--ordering-key", ""}), Numbers{2});
  sql("TRUNCATE outbox_relay.set_aside_events");
  EXPECT_EQ(sent_by(0, later), Numbers{2});
}

TEST_F(Overtaking, AReplayMaySendAKeysEventsUnlessItLeavesOutOneThatIsSetAside) {
  insert_for(*this, 1, 1);
  drain();
  take_all("full");
  insert_for(*this, 1, 2, "paid");
  insert_for(*this, 1, 3);
  defer_all();
  const Strings replay = {"replay", "--from-lsn", "earliest"};
  EXPECT_EQ(sent_by(1, replay + Strings{"--match", "event_type=placed"}, {id_of(3), "could overtake"}), Numbers{1});
  EXPECT_EQ(sent_by(0, replay), range(1, 3));
}

TEST_F(Overtaking, ReplayAndBackfillSetNothingAsideUnlessAskedAndThenParkTheRestOfAKey) {
  const std::string invalid = insert_for(*this, 1, 1, "placed", {{"headers", kForbiddenHeader.at("headers")}});
  insert_for(*this, 1, 2);
  insert_for(*this, 2, 3);
  for (const Strings& verb : {Strings{"replay", "--from-lsn", "earliest"}, {"backfill", "--all"}}) {
    EXPECT_EQ(sent_by(1, verb, {invalid}), Numbers{});
    EXPECT_EQ(sent_by(1, verb + Strings{"--match", "aggregate_id=2", "--exchange", "amq.direct", "--timeout", "1s"}),
              Numbers{});
    EXPECT_EQ(sql.number("SELECT count(*) FROM outbox_relay.set_aside"), 0);
    EXPECT_EQ(sent_by(0, verb + kParkInvalid), Numbers{3});
    EXPECT_EQ(parked(*this), (Strings{invalid, id_of(2)}));
    sql("DELETE FROM outbox_relay.parked");
  }
}

TEST_F(Overtaking, TheRunningRelayKeepsAKeyBehindAnEventThatABackfillHasParked) {
  const Monitor monitor;
  start(monitor.flags());
  const std::string old = insert_for(*this, 1, 1);
  EXPECT_EQ(numbers(take(1)), Numbers{1});
  sql("UPDATE outbox SET headers = " + kForbiddenHeader.at("headers"));
  EXPECT_TRUE(exits(0, command(Strings{"backfill", "--all"} + kParkInvalid)));
  monitor.wait_for("parked_messages", 1);
  insert_for(*this, 1, 2);
  insert_for(*this, 2, 3);
  EXPECT_EQ(numbers(take(1)), Numbers{3});
  EXPECT_TRUE(exits(0, command({"parked", "discard", old})));
  EXPECT_EQ(numbers(take(1)), Numbers{2});
}

TEST_F(Overtaking, AnOperatorsOpenTransactionOnTheTableIsNamed) {
  insert_event(*this, 1, kForbiddenHeader);
  drain();
  Sql blocker(postgres_url);
  blocker("BEGIN; DELETE FROM outbox_relay.parked");
  const std::string pid = std::to_string(blocker.number("SELECT pg_backend_pid()"));
  insert_event(*this, 2);
  Process& relay = start({"--timeout", "2s"});
  relay.wait_for_log("shows it as pid " + pid);
  blocker("COMMIT");
  EXPECT_EQ(numbers(take(1)), Numbers{2});
}

TEST_F(Overtaking, ADryRunNamesAnInvalidEventAndSaysWhetherItIsParked) {
  const std::string invalid = insert_event(*this, 1, kForbiddenHeader);
  insert_event(*this, 2);
  const Strings replay = {"replay", "--from-lsn", "earliest", "--dry-run"};
  EXPECT_TRUE(exits(1, command(replay), {invalid}));
  EXPECT_TRUE(exits(0, command(replay + kParkInvalid), {invalid + ": it would be parked"}));
  drain();
  for (const Strings& verb : {replay, replay + kParkInvalid, Strings{"backfill", "--all", "--dry-run"}}) {
    const Outcome outcome = command(verb);
    EXPECT_TRUE(exits(0, outcome, {invalid + ": it is parked", "CC", "1 printed, 1 parked"}));
    EXPECT_TRUE(exits_without(0, outcome, {"dropped"}));
  }
}

// The triggers do step by step what this query does from the definition.
TEST_F(Overtaking, TheTableKeepsItsLinesWhateverIsAddedOrDeleted) {
  const std::string wrong = R"(
    SELECT count(*) FROM outbox_relay.set_aside e WHERE waits <> EXISTS (
      SELECT FROM outbox_relay.set_aside p WHERE (p.slot, p.ordering_key) = (e.slot, e.ordering_key) AND p.entry < e.entry
         AND (NOT p.unwanted OR e.unwanted AND p.route = e.route)))";
  sql("SELECT setseed(0.5)");
  std::int64_t waiting = 0;
  for (int round = 0; round < 150; ++round) {
    sql(R"(INSERT INTO outbox_relay.set_aside (slot, kind, message_id, reason, fields, kinds, ordinal, from_table, route,
                                               ordering_key, unwanted, bytes, fingerprint)
           SELECT round(random()), CASE WHEN random() < 0.2 THEN 'parked' ELSE 'deferred' END, '', '', '{}', '{}', 0, true,
                  floor(random() * 3), nullif(floor(random() * 3), 0), random() < 0.5, 0, random()::text::bytea FROM generate_series(1, 8))");
    ASSERT_EQ(sql.number(wrong), 0) << round;
    sql("DELETE FROM outbox_relay.set_aside WHERE random() < CASE WHEN waits THEN 0.1 ELSE 0.4 END");
    ASSERT_EQ(sql.number(wrong), 0) << round;
    waiting += sql.number("SELECT count(*) FROM outbox_relay.set_aside WHERE waits");
  }
  EXPECT_GT(waiting, 500);
}

}  // namespace
}  // namespace outbox::test
