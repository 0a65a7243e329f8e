// Runs pg_upgrade, to the version in OUTBOX_TEST_NEWER_PG_BIN or else to the same, by the runbooks in docs/recovery.md.
#include <unistd.h>

#include <cstdlib>

#include "tests/support/parking.h"
#include "tests/support/runbook_fixture.h"

namespace outbox::test {
namespace {

class MajorUpgradeTest : public RunbookTest {
 protected:
  MajorUpgradeTest() : RunbookTest({.postgres = Tenancy::kPrivate}) {}
  ~MajorUpgradeTest() override { setenv("OUTBOX_TEST_PG_BIN", old_bin_.c_str(), 1); }

  // Events 1 to 3 are delivered, one is parked, and event 4 is still to be drained.
  void begin_with_a_parked_event() {
    sql("ALTER SYSTEM SET autovacuum = off");  // as the runbook allows for, its commits would make pg_upgrade refuse
    sql("SELECT pg_reload_conf()");
    begin_with_a_healthy_relay();
    parked_ = insert_event(*this, 0, kForbiddenHeader);
    drain(kParkInvalid);
    insert();
  }

  Outcome upgrade() {
    const std::string checksums = sql.value("SHOW data_checksums");
    postgres.stop();
    const std::string new_bin = env_or("OUTBOX_TEST_NEWER_PG_BIN", old_bin_);
    const Strings as_owner =
        geteuid() == 0 ? shell_words("setpriv --reuid nobody --regid nogroup --clear-groups") : Strings{};
    const std::string script = R"(cd "$0"
        options=$([[ $3 == on ]] && echo --data-checksums || "$2/initdb" --help | grep -oe --no-data-checksums || true)
        "$2/initdb" -D new -U admin --pwfile password -A scram-sha-256 -E UTF8 --locale C --no-sync $options
        cp data/postgresql.conf new
        PGPASSWORD=$(<password) "$2/pg_upgrade" -b "$1" -B "$2" -d data -D new -U admin
        rm -r data && mv new data)";
    Outcome outcome = Process(as_owner + Strings{"bash", "-euc", script, postgres.dir(), old_bin_, new_bin, checksums})
                          .wait(3 * kPatience);
    setenv("OUTBOX_TEST_PG_BIN", (outcome.status == 0 ? new_bin : old_bin_).c_str(), 1);
    postgres.start();
    outcome.err += outcome.out;
    return outcome;
  }

  void expect_all_as_before(int next_event) {
    EXPECT_EQ(slots(), (Strings{slot, history_slot()}));
    EXPECT_EQ(status("plugin"), plugin);
    EXPECT_EQ(status("armed"), "true");
    EXPECT_EQ(parked(*this), Strings{parked_});
    const std::string before = wal_lsn();
    expect_the_stream_to_resume_with(next_event);
    EXPECT_EQ(numbers(deliver({"replay", "--from-lsn", before})), Numbers{next_event});
    insert();
    advance_the_slot();
    EXPECT_TRUE(exits(3, command({"run"}), {"was moved"}));
  }

  std::string old_bin_ = std::filesystem::path(Postgres::program("psql")).parent_path();
  std::string parked_;
};

class MajorUpgrade : public MajorUpgradeTest {};
FOR_EACH_PLUGIN(MajorUpgrade);

TEST_P(MajorUpgrade, ThatDropsTheSlots) {
  open("A major upgrade that drops the slots");
  begin_with_a_parked_event();
  ASSERT_TRUE(exits(0, step()));
  EXPECT_EQ(numbers(take_all()), Numbers{4});
  EXPECT_EQ(slots(), Strings{});
  ASSERT_TRUE(exits(0, upgrade()));
  EXPECT_TRUE(exits(2, command({"run"}), {"prepared for a major upgrade", "outbox-relay init"}));
  ASSERT_TRUE(exits(0, step()));
  expect_all_as_before(5);
}

TEST_P(MajorUpgrade, IsRefusedWhileAnEventIsUndeliveredAndChangesNothing) {
  begin_with_a_parked_event();
  EXPECT_TRUE(exits(1, command({"prepare-upgrade", "--drop-slots"}), {"undelivered", "--drain"}));
  EXPECT_EQ(slots().size(), 2U);
  Process& relay = start();
  EXPECT_EQ(numbers(take(1)), Numbers{4});
  EXPECT_TRUE(exits(1, command({"prepare-upgrade", "--drop-slots"}), {"in use"}));
  relay.stop();
  for (int round = 0; round < 2; ++round)
    EXPECT_TRUE(exits(0, command({"prepare-upgrade", "--drop-slots"}), {"ready"}));
}

TEST_P(MajorUpgrade, ARowThatIsWrittenWithoutASlotIsAGap) {
  begin_with_a_healthy_relay();
  ASSERT_TRUE(exits(0, command({"prepare-upgrade", "--drop-slots"})));
  insert();
  EXPECT_TRUE(exits(3, command({"init"}), {"gained 1 rows", "backfill"}));
  sql("DELETE FROM outbox");
  EXPECT_TRUE(exits(3, command({"init"})));
  init({"--accept-gap"});
  expect_the_stream_to_resume_with(5);
}

TEST_P(MajorUpgrade, ASlotThatSomeoneElseMakesAfterwardsHidesNoGap) {
  begin_with_a_healthy_relay();
  ASSERT_TRUE(exits(0, command({"prepare-upgrade", "--drop-slots"})));
  insert(2);
  sql("SELECT pg_create_logical_replication_slot('" + slot + "', '" + plugin + "')");
  insert();
  EXPECT_TRUE(exits(3, command({"prepare-upgrade", "--drop-slots"}), {"gained 2 rows"}));
  EXPECT_TRUE(exits(3, command({"init"}), {"gained 2 rows", "backfill"}));
}

TEST_P(MajorUpgrade, DeletedRowsAndTheScriptBothGetAWarning) {
  begin_with_a_healthy_relay();
  ASSERT_TRUE(exits(0, command({"prepare-upgrade", "--drop-slots"})));
  const std::string script = command({"init", "--print-sql", "--plugin", plugin}).out;
  const Strings psql = {"bash",       "-c",  R"("$0" -X -v ON_ERROR_STOP=1 "$1" <<<"$2")", Postgres::program("psql"),
                        postgres_url, script};
  EXPECT_TRUE(mentions(Process(psql).wait().err, {"was not made again"}));
  sql("DELETE FROM outbox");
  const Outcome renewed = command({"init"});
  EXPECT_EQ(renewed.status, 0);
  EXPECT_TRUE(mentions(renewed.err, {"fewer rows"}));
}

TEST_P(MajorUpgrade, AWarningAtLoginStaysOutOfTheJsonLog) {
  init();
  sql("ALTER DATABASE " + name + " SET default_text_search_config = 'gone_in_the_upgrade'");
  ASSERT_TRUE(mentions(Process({Postgres::program("psql"), "-X", postgres_url, "-c", ""}).wait().err, {"WARNING"}));
  const Outcome outcome = command({"run", "--drain", "--log-format", "json"});
  for (const std::string& line : lines(outcome.err)) EXPECT_TRUE(line.starts_with('{')) << line;
  EXPECT_TRUE(exits(0, outcome, {"streaming from slot"}));
}

class Since17MajorUpgrade : public MajorUpgradeTest {};
FOR_EACH_PLUGIN(Since17MajorUpgrade);

TEST_P(Since17MajorUpgrade, ThatKeepsTheSlots) {
  open("A major upgrade that keeps the slots");
  begin_with_a_parked_event();
  ASSERT_TRUE(exits(0, step()));
  EXPECT_EQ(numbers(take_all()), Numbers{4});
  sql("ANALYZE outbox");
  ASSERT_TRUE(exits(0, step()));
  ASSERT_TRUE(exits(0, upgrade()));
  insert();  // the application may write as soon as the server is up
  ASSERT_TRUE(exits(0, step()));
  EXPECT_EQ(numbers(drain()), Numbers{5});
  expect_all_as_before(6);
}

TEST_P(Since17MajorUpgrade, CanBeCalledOff) {
  begin_with_a_parked_event();
  drain();
  ASSERT_TRUE(exits(0, command({"prepare-upgrade"})));
  insert();
  EXPECT_TRUE(exits(1, command({"prepare-upgrade"}), {"undelivered", "outbox-relay init"}));
  init();
  EXPECT_EQ(numbers(drain()), Numbers{5});
  expect_all_as_before(6);
}

}  // namespace
}  // namespace outbox::test
