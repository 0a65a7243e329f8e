// PostgreSQL 14 goes on leaving out the rows of a table that was written to and then attached as a partition.
#include <set>

#include "tests/support/fixture.h"

namespace outbox::test {
namespace {

// The parameter is --table: a name, or a pattern, which gives the slot a list of tables.
class Attachment : public testing::WithParamInterface<std::string>, public SandboxTest {
 protected:
  Attachment() : SandboxTest({}, "pgoutput") {}

  void SetUp() override {
    sql("CREATE TABLE outbox (id int, event_type text DEFAULT 'placed', payload text) PARTITION BY RANGE (id);"
        "CREATE TABLE first PARTITION OF outbox FOR VALUES FROM (100) TO (200);"
        "CREATE TABLE spare (LIKE outbox); INSERT INTO spare VALUES (50, 'old', '50')");
    init(table);
  }

  void write(int number) {
    sql("INSERT INTO outbox (id, payload) VALUES (" + std::to_string(number) + ", " + std::to_string(number) + ")");
  }

  // Without the repeats that a new stream sends.
  std::set<std::string> take_bodies() {
    std::set<std::string> bodies;
    for (const Message& message : take_all()) bodies.insert(message.body);
    return bodies;
  }

  bool is_overlooked() { return sql.holds("current_setting('server_version_num')::int < 150000"); }

  const std::string fill = "INSERT INTO spare VALUES (51, 'old', '51');";
  const std::string attach = "ALTER TABLE outbox ATTACH PARTITION spare FOR VALUES FROM (0) TO (100);";
  const Strings table = {"--table", GetParam()};
};
INSTANTIATE_TEST_SUITE_P(, Attachment, testing::Values("public.outbox", "public.out*"),
                         [](const auto& test) { return test.index == 0 ? "OneTable" : "SeveralTables"; });

TEST_P(Attachment, OfATableThatTheRunningRelaySawFilledLosesNothing) {
  Process& relay = start(table + kFrequentChecks);
  sql(fill);
  write(100);
  wait_until_confirmed();
  sql(attach + "INSERT INTO outbox (id, payload) VALUES (1, 1)");
  wait_until_confirmed();
  write(2);
  wait_until_confirmed();
  EXPECT_EQ(take_bodies(), (std::set<std::string>{"1", "2", "100"}));
  EXPECT_TRUE(exits(0, relay.stop()));

  const Outcome replay = command(Strings{"replay", "--from-lsn", "earliest"} + table);
  EXPECT_TRUE(exits(0, replay));
  EXPECT_EQ(take_bodies().contains("1"), !is_overlooked());
  EXPECT_EQ(replay.err.find("may leave out events") != std::string::npos, is_overlooked()) << replay.err;
}

// The audit finds no insert that is left out, and yet the stream has decided against the table.
TEST_P(Attachment, OfATableThatWasJustEmptiedLosesNothing) {
  Process& relay = start(table + kFrequentChecks);
  sql("DELETE FROM spare;" + attach);
  write(100);
  wait_until_confirmed();
  write(1);
  wait_until_confirmed();
  EXPECT_EQ(take_bodies(), (std::set<std::string>{"1", "100"}));
  EXPECT_TRUE(exits(0, relay.stop()));
}

TEST_P(Attachment, OfATableThatWasFilledInTheSameBacklogLosesNothingOrIsAGap) {
  sql(fill + attach);
  write(1);
  const Outcome run = command(Strings{"run", "--drain"} + table);
  if (is_overlooked()) {
    EXPECT_TRUE(exits(3, run, {"attached as a partition", "--accept-gap"}));
    init(table + Strings{"--accept-gap"});
  } else {
    EXPECT_TRUE(exits(0, run));
    EXPECT_EQ(numbers(take_all()), Numbers{1});
  }
  write(2);
  EXPECT_EQ(numbers(drain(table)), Numbers{2});
}

}  // namespace
}  // namespace outbox::test
