// What the release left in a database opens whole in the current binary.
#include "tests/support/json_items.h"
#include "tests/support/parking.h"
#include "tests/upgrade/versions.h"

namespace outbox::test {
namespace {

class StoredState : public UpgradeTest {
 protected:
  // Lets the release deliver some events and leave others, which the current binary must deliver, and only those.
  void expect_the_backlog_to_open() {
    insert(2);
    EXPECT_EQ(numbers(drain()), range(1, 2));
    insert_separately(3);
    upgrade();
    EXPECT_TRUE(exits(0, command({"check"})));
    EXPECT_EQ(numbers(drain()), range(3, 5));
  }

  // A relay of one version holds a message, and the other version asks it to park that.
  void expect_parking_on_request(const std::string& holder, const std::string& requester) {
    init();
    const std::string held = insert_event(*this, 0, kForbiddenHeader);
    insert();
    relay_path = holder;
    start(kFrequentChecks).wait_for_log("holding message " + held);
    relay_path = requester;
    EXPECT_TRUE(exits(0, command({"parked", "add", held})));
    EXPECT_EQ(numbers(take(1)), Numbers{1});
    EXPECT_TRUE(exits(0, command({"parked", "list"}), {held}));
    EXPECT_TRUE(exits(0, command({"parked", "discard", held})));
    EXPECT_EQ(parked(*this), Strings{});
  }
};
FOR_EACH_PLUGIN(StoredState);

TEST_P(StoredState, ABacklogInASlotFromInit) {
  init();
  expect_the_backlog_to_open();
}

TEST_P(StoredState, ABacklogInASlotFromPrintedSqlWithItsGrants) {
  postgres_url = postgres.url(name, {.login = create_role("LOGIN REPLICATION")});
  const TempDir dir;
  const std::string script = dir.write("init.sql", command({"init", "--print-sql", "--plugin", plugin}).out);
  Process psql({Postgres::program("psql"), "-X", "-vON_ERROR_STOP=1", "-f", script, postgres.url(name)});
  ASSERT_TRUE(exits(0, psql.wait()));
  init({"--only", "amqp"});
  expect_the_backlog_to_open();
}

TEST_P(StoredState, ABacklogAndItsHistoryOutlastTheCurrentInit) {
  init();
  insert(2);
  drain();
  insert(2);
  upgrade();
  init();
  EXPECT_EQ(slots(), (Strings{slot, history_slot()}));
  EXPECT_EQ(numbers(drain()), range(3, 4));
  EXPECT_EQ(numbers(deliver({"replay", "--from-lsn", "earliest"})), range(1, 4));
}

TEST_P(StoredState, HistoryFromAnLsnThatTheReleaseSent) {
  init();
  insert_separately(4);
  const Messages sent = drain();
  ASSERT_EQ(numbers(sent), range(1, 4));
  upgrade();
  EXPECT_EQ(unmarked(deliver({"replay", "--from-lsn", "earliest"})), sent);
  EXPECT_EQ(unmarked(deliver({"replay", "--from-lsn", sent[1].lsn(), "--to-lsn", sent[2].lsn()})),
            (Messages{sent[1], sent[2]}));
}

TEST_P(StoredState, TheRecordedMessagePrefix) {
  const Strings prefix = {"--message-prefix", "outbox"};
  sql(released_file("schemas/emit.sql"));
  init(prefix);
  sql("SELECT outbox_emit('order', '1', 'placed', '1')");
  upgrade();
  EXPECT_TRUE(exits(2, command({"run", "--drain"}), {"--message-prefix"}));
  EXPECT_EQ(numbers(drain(prefix)), Numbers{1});
}

TEST_P(StoredState, ParkedEventsWithBinaryValues) {
  const Strings settings = {"--message-prefix", "outbox", "--routing-key", "{event_type}"};
  sql("CREATE TABLE outbox (id int PRIMARY KEY, event_type text, payload bytea, headers jsonb)");
  init(settings);
  bookmark();
  sql(R"(INSERT INTO outbox VALUES (1, 'binary', '\x00ff5c80', '{"n": 1}'), (2, 'empty', '', NULL),
                                   (3, 'null', NULL, NULL))");
  sql(R"(SELECT pg_logical_emit_message(true, 'outbox', '{"type": "logical", "payload": { "a" :"é"}}'))");
  const Messages never_parked = drain(settings);
  ASSERT_EQ(never_parked.size(), 4U);
  park_backlog(settings);

  const auto [released, current] = with_both([&] {
    Strings values;
    for (const std::string& entry : json_items(command({"parked", "list", "--json"}).out, "")) {
      for (const std::string member : {"/entry", "/message_id", "/reason", "/parked_at", "/commit_lsn"}) {
        values.push_back(json_at(entry, member));
      }
    }
    return values;
  });
  EXPECT_EQ(current, released);

  // As after a crash during the upgrade: the same events come again, and must be known as parked.
  const Strings entries = parked(*this, "entry");
  park_backlog(settings);
  EXPECT_EQ(parked(*this, "entry"), entries);

  EXPECT_EQ(deliver(Strings{"parked", "retry", "--all"} + settings), never_parked);
  EXPECT_EQ(parked(*this), Strings{});
}

TEST_P(StoredState, ARequestToParkFromTheRelease) { expect_parking_on_request(relay_binary(), released_binary()); }

TEST_P(StoredState, ARequestToParkForTheRelease) { expect_parking_on_request(released_binary(), relay_binary()); }

TEST_P(StoredState, AGapThatWasNotedAndThenMended) {
  init();
  const bool by_table = plugin == "wal2json";
  sql(by_table ? "ALTER TABLE outbox SET UNLOGGED" : "ALTER PUBLICATION " + slot + " SET (publish = 'update')");
  insert();
  ASSERT_TRUE(exits(3, command({"run", "--drain"})));
  sql(by_table ? "ALTER TABLE outbox SET LOGGED" : "ALTER PUBLICATION " + slot + " SET (publish = 'insert')");
  upgrade();
  EXPECT_TRUE(exits(3, command({"run", "--drain"}), {"--accept-gap"}));
  EXPECT_TRUE(exits(3, command({"init"}), {"--accept-gap"}));
  init({"--accept-gap"});
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{2});
}

TEST_P(StoredState, AGapThatWasAcceptedStillBoundsAReplay) {
  init();
  const std::string before_the_gap = wal_lsn();
  sql("DROP TABLE outbox; " + released_file("schemas/outbox.sql"));
  init({"--accept-gap"});
  insert();
  upgrade();
  EXPECT_TRUE(exits(3, command({"replay", "--from-lsn", before_the_gap})));
  EXPECT_EQ(numbers(drain()), Numbers{1});
}

TEST_P(StoredState, TheRecordShowsATableThatWasReplacedSince) {
  init();
  sql("DROP TABLE outbox; " + released_file("schemas/outbox.sql"));
  upgrade();
  EXPECT_TRUE(exits(3, command({"run", "--drain"}), {"--accept-gap"}));
}

TEST_P(StoredState, TeardownGuardsItAndThenRemovesIt) {
  init();
  insert_event(*this, 1, kForbiddenHeader);
  drain(kParkInvalid);
  upgrade();
  EXPECT_TRUE(exits(1, command({"teardown", "--yes"}), {"parked"}));
  EXPECT_TRUE(exits(0, command({"parked", "discard", "--all"})));
  EXPECT_TRUE(exits(0, command({"teardown", "--yes"})));
  EXPECT_EQ(slots(), Strings{});
  EXPECT_EQ(sql("SELECT pubname FROM pg_publication"), Strings{});
  EXPECT_TRUE(sql.holds("to_regnamespace('outbox_relay') IS NULL"));
  EXPECT_EQ(rows(), Numbers{1});
}

// A queue can be declared again only with the arguments that it has.
TEST_P(StoredState, AQueueFromInitKeepsItsMessages) {
  const Strings queue = {"--queue", "orders=order.#"};
  init(queue);
  insert();
  drain();
  upgrade();
  init(queue);
  insert();
  drain();
  EXPECT_EQ(numbers(take(2, "orders")), range(1, 2));
}

class StoredInbox : public SandboxTest {};

TEST_F(StoredInbox, OldClaimsCountUnderTheCurrentSchema) {
  const std::string all_claims = "SELECT (consumer, message_id, claimed_at) FROM inbox.claims ORDER BY 1";
  sql(released_file("schemas/inbox.sql"));
  ASSERT_TRUE(sql.holds("inbox.claim('billing', 'old') AND inbox.claim('billing', 'recent')"));
  sql("UPDATE inbox.claims SET claimed_at = now() - interval '2 days' WHERE message_id = 'old'");
  const Strings claims = sql(all_claims);

  sql(read_file(OUTBOX_SOURCE_DIR "/schemas/inbox.sql"));
  EXPECT_EQ(sql(all_claims), claims);
  EXPECT_FALSE(sql.holds("inbox.claim('billing', 'old')"));
  EXPECT_TRUE(sql.holds("inbox.claim('shipping', 'old')"));
  EXPECT_EQ(sql.number("SELECT inbox.prune('billing', '1 day')"), 1);
  EXPECT_FALSE(sql.holds("inbox.claim('billing', 'recent')"));
}

}  // namespace
}  // namespace outbox::test
