// A slot that someone else has moved, as the record of the position shows it.
#include "tests/support/fixture.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

class MovedSlot : public RelayTest {
 protected:
  void advance() {
    sql.wait_until(slot_query("NOT active"));
    sql(slot_query("pg_replication_slot_advance(slot_name, pg_current_wal_lsn())"));
  }

  void recreate() {
    drop_slot(slot);
    sql("SELECT pg_create_logical_replication_slot('" + slot + "', '" + plugin + "')");
  }

  // Runs the command between the first backticks of a message.
  Outcome paste(const std::string& message) {
    const std::string rest = after_last("send them with `outbox-relay ", message);
    return command(suggested_words(rest.substr(0, rest.find('`'))));
  }
};
FOR_EACH_PLUGIN(MovedSlot);

TEST_P(MovedSlot, IsAGapForEveryVerbAndThePrintedReplayFillsIt) {
  init();
  insert(5);
  recreate();
  insert(5);
  const Outcome refusal = command({"run", "--drain"});
  ASSERT_TRUE(exits(3, refusal, {slot, "was moved from LSN", "a-moved-slot"}));
  EXPECT_EQ(depth(), 0U);
  EXPECT_TRUE(exits(3, command({"status"}), {"was moved"}));
  EXPECT_TRUE(exits(3, command({"init"}), {"was moved", "--from-lsn"}));
  const Outcome checked = command({"check"});
  EXPECT_EQ(checked.status, 3);
  EXPECT_TRUE(mentions(checked.out, {"was moved"}));
  EXPECT_TRUE(exits(1, command({"teardown", "--yes"}), {"was moved"}));

  ASSERT_TRUE(exits(0, paste(refusal.err)));
  EXPECT_EQ(numbers(take_all()), range(1, 5));
  init({"--accept-gap"});
  EXPECT_EQ(numbers(drain()), range(6, 10));
  insert();
  advance();
  EXPECT_TRUE(exits(3, command({"run", "--drain"})));
}

TEST_P(MovedSlot, ThePrintedReplayNamesTheTableAndWithoutHistoryBackfillIsNamed) {
  const Strings flags = {"--table", R"("My Box")", "--message-prefix", "events"};
  init(flags + Strings{"--create-table"});
  sql(R"(INSERT INTO "My Box" (aggregate_type, aggregate_id, event_type, payload) VALUES ('order', 1, 'placed', '7'))");
  advance();
  ASSERT_TRUE(exits(0, paste(command({"status"}).err)));
  EXPECT_EQ(numbers(take_all()), Numbers{7});
  drop_slot(history_slot());
  EXPECT_TRUE(exits(3, command(Strings{"run"} + flags), {"backfill"}));
}

TEST_P(MovedSlot, StopsARelayThatReconnects) {
  Proxy link(postgres.port());
  init();
  postgres_url = postgres.url(name, {.port = link.port()});
  Process& relay = start();
  link.refuse(true);
  link.cut();
  insert(3);
  advance();
  link.refuse(false);
  EXPECT_TRUE(exits(3, relay.wait(), {"was moved"}));
}

TEST_P(MovedSlot, IsAGapWhoeverMadeIt) {
  for (const bool with_init : {false, true}) {
    slot = name + (with_init ? "_init" : "_run");
    create_slot_by_sql();
    init({"--only", with_init ? "postgres" : "amqp"});
    insert(10);
    EXPECT_EQ(drain().size(), 10U);
    insert(10);
    advance();
    EXPECT_TRUE(exits(3, command({"run", "--drain"}), {"was moved"})) << with_init;
  }
}

TEST_P(MovedSlot, DeletingThePositionDoesNotHideIt) {
  init();
  insert();
  advance();
  sql("DELETE FROM outbox_relay.positions");
  EXPECT_TRUE(exits(3, command({"run", "--drain"}), {"position", "deleted"}));
  init({"--accept-gap"});
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{2});
}

TEST_P(MovedSlot, ThePrintedScriptRecordsANewSlotAndHidesNoMove) {
  const TempDir dir;
  const std::string script = command({"init", "--print-sql", "--plugin", plugin}).out;
  const Strings psql = {Postgres::program("psql"),     "-X",        "-vON_ERROR_STOP=1", "-f",
                        dir.write("init.sql", script), postgres_url};
  ASSERT_TRUE(exits(0, Process(psql).wait()));
  insert();
  advance();
  ASSERT_TRUE(exits(0, Process(psql).wait()));
  EXPECT_TRUE(exits(3, command({"status"}), {"was moved"}));
}

TEST_P(MovedSlot, AForeignRecordSkipsNothingAndIsNoGap) {
  init();
  int number = 0;
  const std::string as_its_own = ", written_by = pg_current_xact_id()::xid";
  for (const std::string& forgery : {"origin = '1/1'" + as_its_own, "timeline = 7" + as_its_own,
                                     "commit_lsn = 'FF/0'" + as_its_own, std::string("needs_resend = true")}) {
    insert();
    sql("UPDATE outbox_relay.positions SET settled_lsn = pg_current_wal_lsn(), " + forgery);
    EXPECT_TRUE(exits(0, command({"run", "--drain"}), {"another database"})) << forgery;
    EXPECT_EQ(numbers(take_all()), Numbers{++number}) << forgery;
  }
  EXPECT_TRUE(exits_without(0, command({"status"}), {"another database"}));
}

TEST_P(MovedSlot, ATakeOverIsRecordedFirst) {
  init();
  insert(3);
  postgres_url = postgres.url(name, {create_role("LOGIN REPLICATION")});
  sql("GRANT SELECT ON outbox TO " + name);
  EXPECT_EQ(numbers(deliver({"backfill", "--where", "payload <> '1'", "--take-over"})), range(2, 3));
  EXPECT_EQ(status("recorded_lsn"), status("confirmed_lsn"));
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{4});
}

TEST_P(MovedSlot, ALiveSlotIsNeverTakenForAnothersHistory) {
  const std::string first = std::exchange(slot, history_slot());
  init({"--history", "0"});
  const std::string second = std::exchange(slot, first);
  EXPECT_TRUE(exits(0, command({"init", "--plugin", plugin}), {second, "another use"}));
  insert(2);
  EXPECT_EQ(numbers(drain({"--history", "0"})), range(1, 2));
  EXPECT_TRUE(exits(0, command({"teardown", "--yes"})));
  slot = second;
  EXPECT_EQ(numbers(drain()), range(1, 2));
}

TEST_P(MovedSlot, AHistoryIsNeverTakenForALiveSlot) {
  init();
  slot = history_slot();
  for (const Strings& verb : {Strings{"init"}, Strings{"run", "--drain"}, Strings{"teardown", "--yes", "--force"}})
    EXPECT_TRUE(exits(2, command(verb), {"keeps the history"})) << verb.front();
  sql("SELECT pg_create_logical_replication_slot('" + name + "_other_history', '" + plugin + "')");
  slot = name + "_other";
  EXPECT_TRUE(exits(2, command({"init"}), {"would move it"}));
}

}  // namespace
}  // namespace outbox::test
