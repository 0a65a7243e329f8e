// Events that are not due yet.
#include "tests/support/fixture.h"
#include "tests/support/monitor.h"
#include "tests/support/parking.h"
#include "tests/support/recipient.h"

namespace outbox::test {
namespace {

class DueTime : public RelayTest {
 protected:
  void SetUp() override {
    init();
    sql("ALTER TABLE outbox ADD available_at timestamptz DEFAULT now()");
  }

  std::string insert_due(int body, const std::string& time) {
    return insert_event(*this, body, {{"available_at", time}});
  }
  std::string insert_for_tomorrow(int body) { return insert_due(body, "now() + interval '1 day'"); }
  void let_a_day_pass() { sql("UPDATE outbox_relay.scheduled SET due_at = due_at - interval '1 day'"); }
};
FOR_EACH_PLUGIN(DueTime);

TEST_P(DueTime, AnEventWaitsForItsTimeAndHoldsUpNothing) {
  const Monitor monitor;
  Process& relay = start(monitor.flags() + kMark + Strings{"--max-deferred", "1"});
  insert_for_tomorrow(1);
  insert_due(2, "now() + interval '15 s'");
  insert_due(3, "now() + interval '4 s'");
  insert_due(4, "NULL");
  insert_due(5, "'-infinity'");
  EXPECT_EQ(numbers(take(3)), range(3, 5));
  monitor.wait_for("scheduled_total", 2);
  EXPECT_EQ(monitor["deferred_messages"] + monitor["parked_messages"] + monitor["oldest_deferred_age_seconds"], 0);
  EXPECT_TRUE(exits_without(0, command({"check"}), {"events are"}));

  EXPECT_EQ(numbers(take(1)), Numbers{2});
  sql.wait_until("SELECT dispatched_at IS NOT NULL FROM outbox WHERE payload = '2'");
  EXPECT_EQ(rows("dispatched_at >= available_at AND payload = '2' OR dispatched_at IS NULL"), range(1, 2));
  EXPECT_EQ(status("scheduled_messages"), "1");
  EXPECT_TRUE(exits_without(0, relay.stop(), {"message " + id_of(1), "message " + id_of(2)}));
  EXPECT_TRUE(exits(1, command({"teardown", "--yes"}), {"1 events are scheduled"}));
}

TEST_P(DueTime, OnesThatFellDueMeanwhileGoInTheOrderOfTheirTimesAndBehindTheirKey) {
  const std::string invalid = insert_event(*this, 0, {{"headers", kForbiddenHeader.at("headers")}});
  insert_due(2, "now() + interval '23 hours'");
  insert_due(1, "now() + interval '22 hours'");
  insert_for(*this, 2, 3, "placed", {{"available_at", "now() + interval '1 hour'"}});
  EXPECT_EQ(drain(), Messages{});
  let_a_day_pass();
  EXPECT_EQ(numbers(drain()), Numbers{3});
  ASSERT_TRUE(exits(0, command({"parked", "discard", invalid})));
  EXPECT_EQ(numbers(drain()), range(1, 2));
}

TEST_P(DueTime, IsFoundByItsNameAndCanBeTurnedOff) {
  sql("ALTER TABLE outbox DROP available_at");
  for (const std::string column : {"scheduled_at timestamptz", "deliver_after date", R"("AvailableAt" timestamp)"}) {
    const std::string column_name = column.substr(0, column.find(' '));
    sql("ALTER TABLE outbox ADD " + column);
    insert_event(*this, 1, {{column_name, "now() + interval '2 days'"}});
    EXPECT_EQ(drain(), Messages{}) << column;
    insert_event(*this, 2, {{column_name, "now() + interval '2 days'"}});
    EXPECT_EQ(numbers(drain({"--column", "available_at="})), Numbers{2}) << column;
    sql("ALTER TABLE outbox DROP " + column_name);
  }
  EXPECT_EQ(status("scheduled_messages"), "3");
}

TEST_P(DueTime, ThatCannotBeReadIsNeverTakenForNow) {
  const std::string never = insert_due(1, "'infinity'");
  EXPECT_EQ(drain(), Messages{});
  EXPECT_EQ(parked(*this), Strings{never});
  sql("ALTER TABLE outbox ADD scheduled_at timestamptz");
  EXPECT_TRUE(exits(2, command({"run", "--drain"}), {"could each be the available_at"}));
  sql("ALTER TABLE outbox DROP available_at, ALTER scheduled_at TYPE integer USING 0");
  EXPECT_TRUE(exits(0, command({"check"}), {"due_time", "scheduled_at", "delays no event"}));
}

TEST_P(DueTime, AParkedEventThatIsNotDueIsScheduledByItsRetry) {
  insert_due(1, "'infinity'");
  drain();
  sql("UPDATE outbox_relay.parked SET fields = fields || jsonb_build_object('available_at', (now() + '1 day')::text)");
  EXPECT_TRUE(exits(0, command({"parked", "retry", "--all"}), {"0 confirmed, 1 not due yet"}));
  EXPECT_EQ(parked(*this), Strings{});
  EXPECT_EQ(drain(), Messages{});
  let_a_day_pass();
  EXPECT_EQ(numbers(drain()), Numbers{1});
}

TEST_P(DueTime, ReplayAndBackfillLeaveToTheRelayWhatIsNotDue) {
  const std::string later = insert_for_tomorrow(1);
  insert_event(*this, 2);
  declare_queue("one", "nothing");
  for (const Strings& verb : {Strings{"replay", "--from-lsn", "earliest"}, {"backfill", "--all"}}) {
    EXPECT_TRUE(
        exits(0, command(verb + Strings{"--to-queue", "one=#"}), {"left out message " + later, "1 not due yet"}));
    EXPECT_EQ(numbers(take_all("one")), Numbers{2});
    EXPECT_EQ(numbers(deliver(verb)), Numbers{2});
    EXPECT_EQ(lines(command(verb + Strings{"--dry-run"}).out).size(), 2U);
  }
  EXPECT_EQ(numbers(drain()), Numbers{2});
  let_a_day_pass();
  EXPECT_EQ(numbers(drain()), Numbers{1});
}

TEST_P(DueTime, AnEndpointWaitsTooButAStreamSaysThatItDoesNot) {
  for (const std::string kind : {"stream", "http"}) {
    const auto recipient = make_recipient(kind, *this);
    init();
    insert_for_tomorrow(1);
    const Outcome outcome = command({"run", "--drain"});
    EXPECT_TRUE(exits(0, outcome, {kind == "stream" ? "delays no event" : "1 events are not due yet"}));
    EXPECT_EQ(recipient->take_all().size(), kind == "stream" ? 1U : 0U);
    let_a_day_pass();
    EXPECT_TRUE(exits(0, command({"run", "--drain"})));
    EXPECT_EQ(recipient->take_all().size(), kind == "stream" ? 0U : 1U);
  }
}

}  // namespace
}  // namespace outbox::test
