// PostgreSQL 14 goes on leaving out the rows of a table that was written to and then attached as a partition,
// and goes on sending those of one that was detached.
#include <algorithm>

#include "tests/support/fixture.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

// The parameter is --table: a name, or a pattern, which gives the slot a list of tables.
class PartitionedOutbox : public testing::WithParamInterface<std::string>, public SandboxTest {
 protected:
  explicit PartitionedOutbox(const SandboxOptions& options = {}) : SandboxTest(options, "pgoutput") {}

  void SetUp() override {
    create_partitioned("outbox");
    sql("CREATE TABLE spare (LIKE outbox); INSERT INTO spare VALUES (50, 'old', '50')");
    init(table);
  }

  void create_partitioned(const std::string& parent) {
    sql("CREATE TABLE " + parent +
        " (id int, event_type text DEFAULT 'placed', payload text) PARTITION BY RANGE (id);" +
        "CREATE TABLE first_of_" + parent + " PARTITION OF " + parent + " FOR VALUES FROM (100) TO (200)");
  }

  static std::string writing(int number, const std::string& into = "outbox") {
    const std::string text = std::to_string(number);
    return "INSERT INTO " + into + " (id, payload) VALUES (" + text + ", " + text + ");";
  }

  // Returns once the stream has decided against the table `spare`, and the slot is past the cause.
  Process& start_and_see_filled(const Strings& flags = {}) {
    Process& relay = start(table + flags + kFrequentChecks);
    sql(fill + writing(100));
    wait_until_confirmed();
    return relay;
  }

  // After it, event 1 is either in the queue or reported as missed, and later events flow.
  void expect_event_or_gap() {
    const Outcome run = command(Strings{"run", "--drain"} + table);
    if (is_overlooked()) {
      EXPECT_TRUE(exits(3, run, {"attached as a partition", "--accept-gap"}));
      init(table + Strings{"--accept-gap"});
    } else {
      EXPECT_TRUE(exits(0, run));
      EXPECT_EQ(numbers(take_all()), Numbers{1});
    }
    sql(writing(2));
    EXPECT_EQ(numbers(drain(table)), Numbers{2});
  }

  bool is_overlooked() { return sql.holds("current_setting('server_version_num')::int < 150000"); }

  const std::string fill = "INSERT INTO spare VALUES (51, 'old', '51');";
  const std::string attach = "ALTER TABLE outbox ATTACH PARTITION spare FOR VALUES FROM (0) TO (100);";
  const Strings table = {"--table", GetParam()};
};

class Attachment : public PartitionedOutbox {};
class InvisibleAttachment : public PartitionedOutbox {
 protected:
  InvisibleAttachment() : PartitionedOutbox({.postgres = Tenancy::kPrivate}) {}
};
class AttachmentBeforeJoining : public PartitionedOutbox {
 protected:
  void SetUp() override {
    sql("CREATE PUBLICATION " + slot + " FOR ALL TABLES WITH (publish = 'insert', publish_via_partition_root)");
    PartitionedOutbox::SetUp();
  }
};

std::string name_of_tables(const testing::TestParamInfo<std::string>& test) {
  return test.param.ends_with('*') ? "SeveralTables" : "OneTable";
}
INSTANTIATE_TEST_SUITE_P(, Attachment, testing::Values("public.outbox", "public.out*"), name_of_tables);
INSTANTIATE_TEST_SUITE_P(, InvisibleAttachment, testing::Values("public.outbox"), name_of_tables);
INSTANTIATE_TEST_SUITE_P(, AttachmentBeforeJoining, testing::Values("public.out*"), name_of_tables);

TEST_P(Attachment, OfATableThatTheRunningRelaySawFilledLosesNothingAndKeepsTheOrder) {
  Process& relay = start_and_see_filled();
  sql(attach + writing(1));
  sql(writing(2) + writing(101));
  wait_until_confirmed();
  sql(writing(3));
  wait_until_confirmed();
  EXPECT_EQ(numbers(take_all()), (Numbers{100, 1, 2, 101, 3}));
  EXPECT_TRUE(exits(0, relay.stop()));

  const Outcome replay = command(Strings{"replay", "--from-lsn", "earliest"} + table);
  EXPECT_TRUE(exits(0, replay));
  EXPECT_EQ(std::ranges::count(numbers(take_all()), 1), is_overlooked() ? 0 : 1);
  EXPECT_EQ(replay.err.find("may leave out events") != std::string::npos, is_overlooked()) << replay.err;
}

// If the second event went out as its transaction's first, the row would later be taken for a repeat of it.
TEST_P(Attachment, LosesNoRowThatSharesItsTransactionWithAnotherPartitionsRow) {
  start_and_see_filled();
  sql(attach + writing(1) + writing(101));
  wait_until_confirmed();
  EXPECT_EQ(numbers(take_all()), (Numbers{100, 1, 101}));
}

TEST_P(Attachment, LosesNoRowThatSharesItsTransactionWithALogicalMessage) {
  const Strings prefix = {"--message-prefix", "outbox"};
  init(table + prefix);
  start_and_see_filled(prefix);
  sql(attach + writing(1) +
      R"(SELECT pg_logical_emit_message(true, 'outbox', '{"event_type": "placed", "payload": 101}'))");
  wait_until_confirmed();
  EXPECT_EQ(numbers(take_all()), (Numbers{100, 1, 101}));
}

// The stream has no event to show for it.
TEST_P(Attachment, IsNoticedWhenOnlyTheNewPartitionTakesEvents) {
  start_and_see_filled();
  sql(attach + writing(1));
  EXPECT_EQ(numbers(take(2)), (Numbers{100, 1}));
}

TEST_P(Attachment, ThatIsStillOpenLetsAStopRepeatNothing) {
  Process& relay = start(table);
  Sql migration(postgres_url);
  migration("BEGIN;" + attach);
  sql(writing(100));
  EXPECT_EQ(numbers(take(1)), Numbers{100});
  EXPECT_TRUE(exits(0, relay.stop()));
  migration("COMMIT");
  EXPECT_EQ(numbers(drain(table)), Numbers{});
}

TEST_P(Attachment, ThatIsUndoneMakesNoEventOfTheTablesLaterRows) {
  sql("CREATE TABLE second PARTITION OF outbox FOR VALUES FROM (0) TO (100)");
  start_and_see_filled();
  sql("ALTER TABLE outbox DETACH PARTITION first_of_outbox;" + writing(101, "first_of_outbox") + writing(1));
  wait_until_confirmed();
  EXPECT_EQ(numbers(take_all()), (Numbers{100, 1}));
}

// The audit finds no insert that is left out, and yet the stream has decided against the table.
TEST_P(Attachment, OfATableThatWasJustEmptiedLosesNothing) {
  sql("DELETE FROM spare;" + attach);
  Process& relay = start(table + kFrequentChecks);
  sql(writing(1));
  wait_until_confirmed();
  EXPECT_EQ(numbers(take_all()), Numbers{1});
  EXPECT_TRUE(exits(0, relay.stop()));
}

TEST_P(Attachment, OfATableThatWasFilledInTheSameBacklogLosesNothingOrIsAGap) {
  sql(fill + attach);
  sql(writing(1));
  expect_event_or_gap();
}

TEST_P(Attachment, OfATableThatWasMadeAndFilledInTheSameTransactionLosesNothingOrIsAGap) {
  sql("DROP TABLE spare");
  sql("CREATE TABLE spare (LIKE outbox);" + fill + attach);
  sql(writing(1));
  expect_event_or_gap();
}

TEST_P(Attachment, DuringATakeOverLosesNothing) {
  sql(writing(100));
  Proxy proxy(broker.port());
  proxy.freeze();
  amqp_url = broker.url(name, {.port = proxy.port()});
  Process& backfill = spawn(Strings{"backfill", "--all", "--take-over"} + table);
  sql.wait_until("EXISTS (SELECT FROM pg_locks WHERE relation = 'first_of_outbox'::regclass AND database = " +
                 sql.value("SELECT oid FROM pg_database WHERE datname = current_database()") + ")");
  sql("DELETE FROM spare;" + attach);
  proxy.thaw();
  EXPECT_TRUE(exits(0, backfill.wait()));
  sql(writing(1));
  EXPECT_EQ(numbers(drain(table)), (Numbers{100, 1}));
}

TEST_P(Attachment, IsNotSuspectedOfATableThatWasMadeAsAPartition) {
  sql("CREATE TABLE second PARTITION OF outbox FOR VALUES FROM (0) TO (100);" + writing(1));
  sql(fill + "DROP TABLE spare");
  const Outcome run = command(Strings{"run", "--drain"} + table);
  EXPECT_TRUE(exits(0, run));
  EXPECT_EQ(run.err.find("the catalog has changed"), std::string::npos) << run.err;
  EXPECT_EQ(numbers(take_all()), Numbers{1});
}

TEST_P(Attachment, ThatCannotBeAnnouncedNamesTheRightThatIsMissing) {
  create_role("");
  sql("ALTER FUNCTION outbox_relay.refresh_streams OWNER TO " + name + ";" + attach + writing(1));
  if (is_overlooked()) {
    EXPECT_TRUE(exits(2, command(Strings{"run", "--drain"} + table), {"refresh_streams", "CREATE on the database"}));
    sql("GRANT CREATE ON DATABASE " + name + " TO " + name);
  }
  EXPECT_EQ(numbers(drain(table)), Numbers{1});
}

// While the commit waits for a synchronous standby, the stream has it and the catalog does not.
TEST_P(InvisibleAttachment, LosesNothingAndIsNotOvertaken) {
  sql("ALTER SYSTEM SET synchronous_standby_names = 'absent'");
  postgres.stop();
  postgres.start();
  sql("SET synchronous_commit = local; CREATE TABLE noise (filler text)");
  Process& relay = start_and_see_filled({"--timeout", "2s"});
  Process migration({Postgres::program("psql"), "-X", "-c", attach + writing(1), postgres_url});
  sql.wait_until("EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')");
  sql(writing(101));
  if (is_overlooked()) relay.wait_for_log("is not visible yet");
  sql("ALTER SYSTEM RESET synchronous_standby_names");
  sql("SELECT pg_reload_conf()");
  wait_until_confirmed();
  EXPECT_EQ(numbers(take_all()), (Numbers{100, 1, 101}));
}

// A table's joining does not change a publication of all tables.
TEST_P(AttachmentBeforeJoining, LosesNothing) {
  create_partitioned("outer_box");
  sql(fill + "ALTER TABLE outer_box ATTACH PARTITION spare FOR VALUES FROM (0) TO (100)");
  init(table);
  sql(writing(1, "outer_box"));
  EXPECT_EQ(numbers(drain(table)), Numbers{1});
}

}  // namespace
}  // namespace outbox::test
