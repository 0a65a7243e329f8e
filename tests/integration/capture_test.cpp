// Whatever decides which rows and columns the stream carries can change, and change back. Each such change loses
// nothing or is a gap, and maintenance that only rewrites the same catalog rows is neither.
#include <algorithm>

#include "tests/support/fixture.h"

namespace outbox::test {
namespace {

// In each statement, @ stands for the sandbox's name, which is also that of its publication and of a spare role.
struct Change {
  std::string name;
  std::string plugin;
  std::string set_up;  // makes app.outbox, unless it is empty
  std::string there;
  std::string target;  // where the application writes meanwhile
  std::string back;
};

std::ostream& operator<<(std::ostream& out, const Change& change) { return out << change.name; }

const std::string kColumns =
    "(id serial, event_type text DEFAULT 'placed', payload text, headers jsonb DEFAULT '{\"a\": 1}')";
const std::string kPlainTable = "CREATE TABLE app.outbox " + kColumns + ";";
const std::string kPartitioned =
    "CREATE TABLE app.outbox " + kColumns +
    " PARTITION BY HASH (id);"
    "CREATE TABLE app.part PARTITION OF app.outbox FOR VALUES WITH (MODULUS 1, REMAINDER 0);";
const std::string kBySchema = kPlainTable + "CREATE PUBLICATION @ FOR TABLES IN SCHEMA app WITH (publish = 'insert')";
const std::string kRename = "ALTER TABLE app.outbox RENAME TO elsewhere";
const std::string kRenameBack = "ALTER TABLE app.elsewhere RENAME TO outbox";
const std::string kViewOfIt =
    kPlainTable + "CREATE MATERIALIZED VIEW seen AS TABLE app.outbox; CREATE UNIQUE INDEX ON seen (id)";
const std::string kRefresh = "REFRESH MATERIALIZED VIEW CONCURRENTLY seen";
const std::string kLookalike = kPlainTable + "CREATE TABLE app.heir (LIKE app.outbox)";
const std::string kInherit = "ALTER TABLE app.heir INHERIT app.outbox";
const std::string kDisinherit = "ALTER TABLE app.heir NO INHERIT app.outbox";
const std::string kFiltered = kPlainTable +
                              "CREATE PUBLICATION @ FOR TABLE app.outbox WHERE (id > 0 AND event_type <> 'it''s [a]: "
                              "b') WITH (publish = 'insert')";
const std::string kFilteredOut =
    "INSERT INTO app.outbox (id, event_type) SELECT -n, 'x' FROM generate_series(1, 9000) n UNION ALL VALUES (7, "
    "'it''s [a]: b'), (8, NULL); ";
const std::string kUnguarded = "DROP PUBLICATION IF EXISTS @_logged; ";
const std::string kTwoPartitions = "CREATE TABLE app.outbox " + kColumns +
                                   " PARTITION BY LIST (id); CREATE TABLE app.part PARTITION OF app.outbox DEFAULT; "
                                   "CREATE TABLE app.spare PARTITION OF app.outbox FOR VALUES IN (0)";
const std::string kOtherOutbox = kPlainTable + "CREATE SCHEMA other; CREATE TABLE other.outbox (LIKE app.outbox)";
const std::string kBorrowSchema = "ALTER SCHEMA other RENAME TO aside; ALTER SCHEMA app RENAME TO other";
const std::string kReturnSchema = "ALTER SCHEMA other RENAME TO app; ALTER SCHEMA aside RENAME TO other";
const std::string kNewOwner = "ALTER TABLE app.outbox OWNER TO @";

// Those whose names start with Since15 need that version.
const std::vector<Change> kLossy = {
    {"RenameAfterANewOwner", "wal2json", "", kNewOwner + "; COMMIT; BEGIN; " + kRename, "app.elsewhere", kRenameBack},
    {"RenameBeforeANewOwner", "wal2json", "", kRename, "app.elsewhere", kRenameBack + "; " + kNewOwner},
    {"RenameBeforeItsColumnsAre", "wal2json", "", kRename, "app.elsewhere",
     kRenameBack + "; ALTER TABLE app.outbox RENAME event_type TO type"},
    {"NameThatAnotherTableTakesLater", "wal2json", "", kRename, "app.elsewhere",
     kRenameBack + "; COMMIT; BEGIN; CREATE TABLE app.elsewhere ()"},
    {"NameThatIsBorrowed", "wal2json", kLookalike,
     "ALTER TABLE app.heir RENAME TO aside; ALTER TABLE app.outbox RENAME TO heir", "app.heir",
     "ALTER TABLE app.heir RENAME TO outbox; ALTER TABLE app.aside RENAME TO heir"},
    {"NameThatIsBorrowedWithoutAGuard", "wal2json", kLookalike,
     kUnguarded + "ALTER TABLE app.heir RENAME TO aside; ALTER TABLE app.outbox RENAME TO heir", "app.heir",
     "ALTER TABLE app.heir RENAME TO outbox; ALTER TABLE app.aside RENAME TO heir"},
    {"RenameWithoutAGuard", "wal2json", "", kUnguarded + kRename, "app.elsewhere",
     kRenameBack + "; ALTER TABLE app.outbox RENAME event_type TO type"},
    {"RenameOutsideTheGuard", "wal2json", "", "ALTER PUBLICATION @_logged DROP TABLE app.outbox; " + kRename,
     "app.elsewhere", kRenameBack + "; ALTER PUBLICATION @_logged ADD TABLE app.outbox"},
    {"SchemaThatIsBorrowed", "wal2json", kOtherOutbox, kBorrowSchema, "other.outbox",
     kReturnSchema + "; GRANT USAGE ON SCHEMA app, other TO @"},
    {"SchemaThatIsBorrowedWithoutAGuard", "wal2json", kOtherOutbox, kUnguarded + kBorrowSchema, "other.outbox",
     kReturnSchema},
    {"Since15UnloggedBesideANewColumn", "pgoutput", kTwoPartitions, kUnguarded + "ALTER TABLE app.part SET UNLOGGED",
     "app.outbox", "ALTER TABLE app.part SET LOGGED; ALTER TABLE app.outbox ADD note text"},
    {"UnloggedWithoutItsGuard", "wal2json", "", kUnguarded + "ALTER TABLE app.outbox SET UNLOGGED", "app.outbox",
     "ALTER TABLE app.outbox SET LOGGED"},
    {"UnloggedBeforeAColumnIsAltered", "wal2json", "", kUnguarded + "ALTER TABLE app.outbox SET UNLOGGED", "app.outbox",
     "ALTER TABLE app.outbox SET LOGGED; COMMIT; BEGIN; ALTER TABLE app.outbox ALTER id SET STATISTICS 9"},
    {"Since15UnloggedPartition", "pgoutput", kPartitioned, kUnguarded + "ALTER TABLE app.part SET UNLOGGED",
     "app.outbox", "ALTER TABLE app.part SET LOGGED"},
    {"Since15UnloggedInAPublishedSchema", "pgoutput", kBySchema, kUnguarded + "ALTER TABLE app.outbox SET UNLOGGED",
     "app.outbox", "ALTER TABLE app.outbox SET LOGGED"},
    {"Since15NoInsertsBesideARowFilter", "pgoutput", kFiltered,
     kFilteredOut + "ALTER PUBLICATION @ SET (publish = 'truncate')", "app.outbox",
     "ALTER PUBLICATION @ SET (publish = 'insert')"},
    {"HeirThatLeaves", "wal2json", kLookalike, kInherit, "app.heir", kDisinherit},
    {"HeirThatIsDropped", "wal2json", "", "CREATE TABLE app.heir () INHERITS (app.outbox)", "app.heir",
     "DROP TABLE app.heir"},
    {"UnpublishedHeirThatLeaves", "pgoutput", kLookalike, kInherit, "app.heir", kDisinherit},
    {"UnpublishedHeirThatIsDropped", "pgoutput", "", "CREATE TABLE app.heir () INHERITS (app.outbox)", "app.heir",
     "DROP TABLE app.heir"},
    {"OtherSchema", "wal2json", "", "ALTER TABLE app.outbox SET SCHEMA public", "public.outbox",
     "ALTER TABLE public.outbox SET SCHEMA app"},
    {"RenamedSchema", "wal2json", "", "ALTER SCHEMA app RENAME TO other", "other.outbox",
     "ALTER SCHEMA other RENAME TO app"},
    {"NoInserts", "pgoutput", "", "ALTER PUBLICATION @ SET (publish = 'update')", "app.outbox",
     "ALTER PUBLICATION @ SET (publish = 'insert')"},
    {"OutOfThePublication", "pgoutput", "", "ALTER PUBLICATION @ DROP TABLE app.outbox", "app.outbox",
     "ALTER PUBLICATION @ ADD TABLE app.outbox"},
    {"RenamedPublication", "pgoutput", "", "ALTER PUBLICATION @ RENAME TO other", "app.outbox",
     "ALTER PUBLICATION other RENAME TO @"},
    {"Since15NotViaTheRoot", "pgoutput", kPartitioned, "ALTER PUBLICATION @ SET (publish_via_partition_root = false)",
     "app.outbox", "ALTER PUBLICATION @ SET (publish_via_partition_root = true)"},
    {"Since15ParentOutOfThePublication", "pgoutput",
     "CREATE TABLE app.parent " + kColumns +
         " PARTITION BY HASH (id); CREATE TABLE app.outbox PARTITION OF app.parent "
         "FOR VALUES WITH (MODULUS 1, REMAINDER 0); CREATE PUBLICATION @ FOR TABLE app.parent",
     "ALTER TABLE app.parent DETACH PARTITION app.outbox", "app.outbox",
     "ALTER TABLE app.parent ATTACH PARTITION app.outbox FOR VALUES WITH (MODULUS 1, REMAINDER 0)"},
    {"Since15BesideADetachedPartition", "pgoutput",
     "CREATE TABLE app.outbox " + kColumns +
         " PARTITION BY RANGE (id); CREATE TABLE app.old PARTITION OF app.outbox "
         "FOR VALUES FROM (-9) TO (0); CREATE TABLE app.new PARTITION OF app.outbox FOR VALUES FROM (0) TO (9)",
     "INSERT INTO app.outbox (id, payload) VALUES (-1, 3), (-2, 3); COMMIT; ALTER TABLE app.outbox DETACH PARTITION "
     "app.old;"
     "COMMIT; BEGIN; ALTER PUBLICATION @ SET (publish = 'update')",
     "app.outbox", "ALTER PUBLICATION @ SET (publish = 'insert')"},
    {"Since15ParentOutOfThePublishedSchema", "pgoutput",
     "CREATE SCHEMA up; CREATE TABLE up.parent " + kColumns +
         " PARTITION BY HASH (id); CREATE TABLE app.outbox PARTITION OF up.parent "
         "FOR VALUES WITH (MODULUS 1, REMAINDER 0); CREATE PUBLICATION @ FOR TABLES IN SCHEMA up",
     "ALTER TABLE up.parent SET SCHEMA public; ALTER TABLE app.outbox SET (fillfactor = 99)", "app.outbox",
     "ALTER TABLE public.parent SET SCHEMA up"},
    {"Since15SchemaOutOfThePublication", "pgoutput", kBySchema, "ALTER PUBLICATION @ DROP TABLES IN SCHEMA app",
     "app.outbox", "ALTER PUBLICATION @ ADD TABLES IN SCHEMA app"},
    {"Since15OutOfThePublishedSchema", "pgoutput", kBySchema, "ALTER TABLE app.outbox SET SCHEMA public",
     "public.outbox", "ALTER TABLE public.outbox SET SCHEMA app"},
    {"Since15RowFilter", "pgoutput", "", "ALTER PUBLICATION @ SET TABLE app.outbox WHERE (id < 0)", "app.outbox",
     "ALTER PUBLICATION @ SET TABLE app.outbox"},
    {"Since15ColumnList", "pgoutput", "", "ALTER PUBLICATION @ SET TABLE app.outbox (id, event_type, payload)",
     "app.outbox", "ALTER PUBLICATION @ SET TABLE app.outbox"},
};

const std::vector<Change> kHarmless = {
    {"Owner", "wal2json", "", kNewOwner, "app.outbox", "ALTER TABLE app.outbox OWNER TO admin"},
    {"Grants", "wal2json", "", "GRANT USAGE ON TYPE app.outbox TO @", "app.outbox", "GRANT USAGE ON SCHEMA app TO @"},
    {"RenameWithoutRows", "wal2json", "", kRename + "; " + kRenameBack, "app.outbox", "TRUNCATE app.outbox"},
    {"RewritesOfAGuardedTable", "wal2json", "", "ALTER TABLE app.outbox ADD r float DEFAULT random(); COMMIT; BEGIN",
     "app.outbox", "ALTER TABLE app.outbox DROP r"},
    {"RewritesWithoutAGuard", "wal2json", "", kUnguarded + "ALTER TABLE app.outbox ALTER id TYPE bigint; COMMIT; BEGIN",
     "app.outbox", "CREATE INDEX by_id ON app.outbox (id); CLUSTER app.outbox USING by_id"},
    {"Since15RewritesOfANewPartition", "pgoutput", kPartitioned,
     kUnguarded + "ALTER TABLE app.outbox ADD r float DEFAULT random()", "app.outbox",
     "COMMIT; BEGIN; TRUNCATE app.outbox"},
    {"Since15APartitionThatWasLoadedUnlogged", "pgoutput",
     "CREATE TABLE app.outbox " + kColumns +
         " PARTITION BY LIST (id); CREATE TABLE app.part PARTITION OF app.outbox DEFAULT",
     "CREATE UNLOGGED TABLE app.old (LIKE app.outbox); COMMIT; ALTER TABLE app.old SET LOGGED; COMMIT; BEGIN",
     "app.outbox", "ALTER TABLE app.outbox ATTACH PARTITION app.old FOR VALUES IN (0)"},
    {"Since15ANewOwnerBesideARowFilter", "pgoutput", kFiltered, kFilteredOut + "ALTER PUBLICATION @ OWNER TO @",
     "app.outbox", "ALTER PUBLICATION @ SET (publish = 'insert, truncate')"},
    {"ANewOwnerOfALookalikeToo", "wal2json", kLookalike, "INSERT INTO app.heir (id) VALUES (9); COMMIT; BEGIN",
     "app.outbox", kNewOwner + "; ALTER TABLE app.heir OWNER TO @"},
    {"Since15RewriteOfNewPartitionsInTwoSteps", "pgoutput", kTwoPartitions,
     kUnguarded + "ALTER TABLE app.outbox ADD r float DEFAULT random(); COMMIT; BEGIN", "app.outbox",
     "ALTER TABLE app.outbox ALTER r DROP DEFAULT"},
    {"ACopyThatIsDroppedBesideAGrant", "wal2json", "",
     "CREATE TABLE copy AS TABLE app.outbox; COMMIT; BEGIN; DROP TABLE copy", "app.outbox",
     "GRANT USAGE ON SCHEMA app TO @"},
    {"ACopyThatIsDroppedBesideMoreActions", "pgoutput", "",
     "CREATE TABLE copy AS TABLE app.outbox; COMMIT; BEGIN; DROP TABLE copy", "app.outbox",
     "ALTER PUBLICATION @ SET (publish = 'insert, truncate')"},
    {"GrantsOnALookalikeWithoutAGuard", "wal2json", kOtherOutbox,
     kUnguarded + "INSERT INTO other.outbox (id) VALUES (9); COMMIT; BEGIN", "app.outbox",
     "GRANT USAGE ON SCHEMA app, other TO @; GRANT USAGE ON TYPE app.outbox, other.outbox TO @"},
    {"HeirWithoutRows", "wal2json", kLookalike, kInherit, "app.outbox", kDisinherit},
    {"UnpublishedHeirWithoutRows", "pgoutput", kLookalike, kInherit, "app.outbox", kDisinherit},
    {"ALookalikeBesideIt", "wal2json", "",
     "CREATE TABLE public.outbox " + kColumns + "; INSERT INTO public.outbox (payload) VALUES (9)", "app.outbox",
     kNewOwner},
    {"AViewBesideAGrant", "wal2json", kViewOfIt, "GRANT USAGE ON SCHEMA app TO @", "app.outbox", kRefresh},
    {"AViewBesideANewOwner", "pgoutput", kViewOfIt, "ALTER PUBLICATION @ OWNER TO @", "app.outbox", kRefresh},
    {"Rewrite", "wal2json", "", "ALTER TABLE app.outbox ALTER id TYPE bigint", "app.outbox", kNewOwner},
    {"PublicationOwner", "pgoutput", "", "ALTER PUBLICATION @ OWNER TO @", "app.outbox",
     "ALTER PUBLICATION @ OWNER TO admin"},
    {"RenameBesideANewOwner", "pgoutput", "", "ALTER PUBLICATION @ OWNER TO @; " + kRename, "app.elsewhere",
     kRenameBack},
    {"Since15MoreActions", "pgoutput", kPartitioned, "ALTER PUBLICATION @ SET (publish = 'insert, truncate')",
     "app.outbox", "ALTER PUBLICATION @ SET (publish = 'insert')"},
    {"AnotherTableInThePublication", "pgoutput", "", "CREATE TABLE other (n int); ALTER PUBLICATION @ ADD TABLE other",
     "app.outbox", "DROP TABLE other"},
    {"Since15ListedBesideItsSchema", "pgoutput", kBySchema, "ALTER PUBLICATION @ ADD TABLE app.outbox", "app.outbox",
     kNewOwner},
};

std::vector<Change> of_available_plugins(std::vector<Change> changes) {
  std::erase_if(changes, [](const Change& change) { return std::ranges::count(plugins(), change.plugin) == 0; });
  return changes;
}

class CaptureTest : public testing::WithParamInterface<Change>, public SandboxTest {
 protected:
  CaptureTest() : SandboxTest({}, GetParam().plugin) {}

  void SetUp() override {
    create_role("");
    sql("CREATE SCHEMA app; " + named(GetParam().set_up.empty() ? kPlainTable : GetParam().set_up));
    init(table);
    write(1);
  }

  void write(int number, const std::string& target = "app.outbox") {
    sql("INSERT INTO " + target + " (id, payload) VALUES (" + std::to_string(number) + ", " + std::to_string(number) +
        ")");
  }

  // Event 2 is written in the midst of the change, and event 3 after it. Gives a position before event 3's commit.
  std::uint64_t change_and_change_back() {
    sql("BEGIN; " + named(GetParam().there));
    write(2, GetParam().target);
    sql(named(GetParam().back) + "; COMMIT; BEGIN");
    write(3);
    const std::uint64_t position = parse_lsn(sql.value("SELECT pg_current_wal_insert_lsn()"));
    sql("COMMIT");
    return position;
  }

  const Strings table = {"--table", "app.outbox"};

 private:
  std::string named(std::string statement) const {
    for (auto at = statement.find('@'); at != std::string::npos; at = statement.find('@'))
      statement.replace(at, 1, name);
    return statement;
  }
};

class LossyChange : public CaptureTest {};
INSTANTIATE_TEST_SUITE_P(, LossyChange, testing::ValuesIn(of_available_plugins(kLossy)),
                         [](const auto& test) { return test.param.name; });

TEST_P(LossyChange, IsAGapForARelayThatWasStopped) {
  EXPECT_EQ(numbers(drain(table)), Numbers{1});
  change_and_change_back();
  EXPECT_EQ(command(Strings{"check"} + table).status, 3);
  EXPECT_TRUE(exits(3, command(Strings{"replay", "--from-lsn", "earliest"} + table)));
  EXPECT_TRUE(exits(3, command(Strings{"run", "--drain"} + table), {"--accept-gap"}));
  EXPECT_EQ(depth(), 0U);
  EXPECT_TRUE(exits(3, command(Strings{"init"} + table)));
  init(table + Strings{"--accept-gap"});
  EXPECT_TRUE(exits(0, command(Strings{"check"} + table)));
  write(4);
  EXPECT_EQ(std::ranges::count(numbers(drain(table)), 4), 1);
}

// The whole change is one transaction, so no periodic check can see it in force.
TEST_P(LossyChange, StopsARunningRelayBeforeItSendsAWrongMessageOrMovesTheSlot) {
  Process& relay = start(table + Strings{"--check-interval", "1h"});
  EXPECT_EQ(numbers(take(1)), Numbers{1});
  const std::uint64_t committed = change_and_change_back();
  EXPECT_TRUE(exits(3, relay.wait()));
  EXPECT_LE(confirmed_lsn(), committed);
  for (const Message& message : take_all())
    EXPECT_TRUE(message.body == "3" && message.headers.contains("a")) << message;
  EXPECT_TRUE(exits(3, command(Strings{"run", "--drain"} + table)));
}

class HarmlessChange : public CaptureTest {};
INSTANTIATE_TEST_SUITE_P(, HarmlessChange, testing::ValuesIn(of_available_plugins(kHarmless)),
                         [](const auto& test) { return test.param.name; });

TEST_P(HarmlessChange, IsNoGapForARelayThatWasStopped) {
  change_and_change_back();
  EXPECT_TRUE(exits(0, command(Strings{"check"} + table)));
  EXPECT_EQ(numbers(drain(table)), range(1, 3));
  EXPECT_TRUE(exits_without(0, command(Strings{"run", "--drain"} + table), {"catalog has changed"}))
      << "one audit is enough";
  init(table);
}

TEST_P(HarmlessChange, DoesNotInterruptARunningRelay) {
  Process& relay = start(table + kFrequentChecks);
  change_and_change_back();
  wait_until_confirmed();
  EXPECT_EQ(numbers(take_all()), range(1, 3));
  EXPECT_EQ(relay.count_logged("streaming from slot"), 1U);
  EXPECT_TRUE(exits(0, relay.stop()));
}

class Unlogged : public RelayTest {};
FOR_EACH_PLUGIN(Unlogged);

TEST_P(Unlogged, ARewriteThatWasPassedIsNotJudgedAgain) {
  sql("CREATE TABLE outbox (event_type text DEFAULT 'placed', payload text)");
  if (plugin == "pgoutput") sql("CREATE PUBLICATION " + slot + " FOR ALL TABLES WITH (publish = 'insert')");
  init();
  sql("DROP PUBLICATION " + slot + "_logged; ALTER TABLE outbox ADD r float DEFAULT random()");
  const std::string rewrite = sql.value("SELECT pg_current_xact_id()");
  wait_until("a record covers the rewrite", [&] {
    drain();
    return sql.holds("SELECT oldest_open::bigint > " + rewrite + " FROM outbox_relay.positions");
  });
  sql("ALTER TABLE outbox ALTER r DROP DEFAULT; INSERT INTO outbox (payload) VALUES (1)");
  EXPECT_EQ(numbers(drain()), Numbers{1});
}

TEST_P(Unlogged, IsRefusedByTheDatabaseUntilTeardown) {
  init();
  EXPECT_TRUE(exits(3, psql("ALTER TABLE outbox SET UNLOGGED"), {"publication"}));
  sql("ALTER TABLE outbox DROP CONSTRAINT outbox_pkey");
  insert();
  sql("UPDATE outbox SET dispatched_at = now(); DELETE FROM outbox");  // these need no replica identity
  EXPECT_EQ(numbers(drain()), Numbers{1});
  EXPECT_TRUE(exits(0, command({"teardown", "--yes"})));
  EXPECT_EQ(sql("SELECT pubname FROM pg_publication"), Strings{});
}

}  // namespace
}  // namespace outbox::test
