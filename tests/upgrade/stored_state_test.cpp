// What the release left in a database opens whole in the current binary.
#include "tests/support/json_items.h"
#include "tests/support/parking.h"
#include "tests/support/stream_reader.h"
#include "tests/support/tenants.h"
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

  void advance() { sql("SELECT pg_replication_slot_advance('" + slot + "', pg_current_wal_flush_lsn())"); }
};
FOR_EACH_PLUGIN(StoredState);

TEST_P(StoredState, ABacklogInASlotFromInit) {
  init();
  expect_the_backlog_to_open();
}

TEST_P(StoredState, ABacklogInASlotFromPrintedSqlWithItsGrants) {
  postgres_url = postgres.url(name, {.login = create_role("LOGIN REPLICATION")});
  ASSERT_TRUE(exits(0, psql(command({"init", "--print-sql", "--plugin", plugin}).out)));
  Sandbox::init({"--only", "amqp"});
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
  EXPECT_EQ(without_buckets(unmarked(deliver({"replay", "--from-lsn", "earliest"}))), sent);
  EXPECT_EQ(without_buckets(unmarked(deliver({"replay", "--from-lsn", sent[1].lsn(), "--to-lsn", sent[2].lsn()}))),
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
  sql("CREATE TABLE outbox (id int PRIMARY KEY, event_type text, payload bytea, headers jsonb)");
  init({"--message-prefix", "outbox", "--routing-key", "{event_type}"});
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

  EXPECT_EQ(without_buckets(deliver(Strings{"parked", "retry", "--all"} + settings)), never_parked);
  EXPECT_EQ(parked(*this), Strings{});
}

TEST_P(StoredState, AGapThatWasNotedAndThenMended) {
  init();
  const bool by_table = plugin == "wal2json";
  sql(by_table ? make_unlogged("outbox") : "ALTER PUBLICATION " + slot + " SET (publish = 'update')");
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
  Sandbox::init({"--accept-gap"});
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

TEST_P(StoredState, ASlotThatInitNeverSaw) {
  create_slot_by_sql();
  Sandbox::init({"--only", "amqp"});
  insert(2);
  EXPECT_EQ(numbers(drain()), range(1, 2));
  insert();
  upgrade();
  EXPECT_EQ(numbers(drain()), Numbers{3});
  insert();
  advance();
  EXPECT_TRUE(exits(3, command({"run", "--drain"}), {"was moved"}));
}

TEST_P(StoredState, RowsThatWereHiddenWhileNoRelayRanSince020) {
  init();
  drain();
  const bool by_name = plugin == "wal2json";
  sql(by_name ? "ALTER TABLE outbox RENAME TO away" : "ALTER PUBLICATION " + slot + " SET (publish = 'update')");
  sql("INSERT INTO " + std::string{by_name ? "away" : "outbox"} + " VALUES (DEFAULT, 'order', '1', 'placed', '0')");
  sql(by_name ? "ALTER TABLE away RENAME TO outbox" : "ALTER PUBLICATION " + slot + " SET (publish = 'insert')");
  upgrade();
  EXPECT_TRUE(exits(3, command({"run", "--drain"}), {"for a time"}));
}

TEST_P(StoredState, AnUnarmedSlotIsArmedSince020) {
  init();
  Sandbox::init({"--detect-moves=false"});
  expect_the_backlog_to_open();
  insert();
  advance();
  EXPECT_TRUE(exits(3, command({"run", "--drain"}), {"was moved"}));
}

TEST_P(StoredState, AMoveBeforeTheUpgradeIsAGapSince020) {
  init();
  Sandbox::init({"--detect-moves=false"});
  insert();
  drain();
  insert();
  advance();
  upgrade();
  EXPECT_TRUE(exits(3, command({"run", "--drain"}), {"was moved"}));
}

TEST_P(StoredState, ThePositionOfASlotThatInitNeverSawSince020) {
  init();
  const std::string first = std::exchange(slot, name + "_by_sql");
  create_slot_by_sql();
  bookmark();
  insert(2);
  EXPECT_EQ(numbers(drain()), range(1, 2));
  // As after a crash of PostgreSQL.
  drop_slot(slot);
  sql("SELECT pg_copy_logical_replication_slot('" + slot + "_bookmark', '" + slot + "')");
  insert();
  const std::string by_sql = std::exchange(slot, first);
  upgrade();
  slot = by_sql;
  EXPECT_EQ(numbers(drain()), Numbers{3});
}

TEST_P(StoredState, RowsThatBypassedASlotThatInitNeverSawSince020) {
  init();
  const std::string first = std::exchange(slot, name + "_by_sql");
  const Strings flags = {"run", "--drain", "--publication", first};
  create_slot_by_sql();
  insert();
  ASSERT_EQ(numbers(deliver(flags)), Numbers{1});
  sql(plugin == "wal2json"
          ? "DROP TABLE outbox; " + released_file("schemas/outbox.sql")
          : "ALTER PUBLICATION " + first + " DROP TABLE outbox; ALTER PUBLICATION " + first + " ADD TABLE outbox");
  upgrade();
  EXPECT_TRUE(exits(3, command(flags), {"--accept-gap"}));
}

TEST_P(StoredState, APositionInsideATransactionSince020) {
  init_for_placed_only(*this);
  sql("BEGIN");
  insert(2);
  insert(1, "paid");
  insert();
  sql("COMMIT");
  Process& relay = start({"--max-in-flight", "1"});
  relay.wait_for_log("holding message");
  relay.stop();
  ASSERT_EQ(numbers(take_all()), range(1, 2));
  ASSERT_EQ(sql.number("SELECT settled_events FROM outbox_relay.positions"), 2);
  upgrade();
  declare_queue(kQueue, "#");
  EXPECT_EQ(numbers(drain()), range(3, 4));
}

TEST_P(StoredState, DeferredAndParkedEventsKeepTheirOrderAndEntriesSince020) {
  const Strings setting_aside = kParkInvalid + Strings{"--on-unroutable", "defer", "--exchange", "amq.direct"};
  init();
  insert(3);
  insert_event(*this, 0, kForbiddenHeader);
  drain(setting_aside);
  const Strings entries = parked(*this, "entry");
  upgrade();
  EXPECT_EQ(status("deferred_messages"), "3");
  EXPECT_EQ(parked(*this, "entry"), entries);

  insert();
  insert_event(*this, -1, kForbiddenHeader);
  drain(setting_aside);
  EXPECT_EQ(parked(*this, "fields ->> 'payload'"), (Strings{"0", "-1"}));
  EXPECT_EQ(ids(drain()), (Strings{id_of(1), id_of(2), id_of(3), id_of(4)}));
  EXPECT_EQ(status("deferred_messages"), "0");
}

TEST_P(StoredState, ADeferredEventKeepsItsKeyBehindItAndAParkedOneDoesNotSince020) {
  init_for_placed_only(*this);
  declare_queue("full", "order.paid");
  limit_full_queue(*this, 0);
  insert_for(*this, 2, 0, "placed", {{"headers", kForbiddenHeader.at("headers")}});
  insert_for(*this, 1, 1, "paid");
  insert_for(*this, 1, 2, "paid");
  drain(kParkInvalid + Strings{"--on-nack", "defer"});
  upgrade();
  insert_for(*this, 1, 3);
  insert_for(*this, 2, 4);
  EXPECT_EQ(numbers(drain()), Numbers{4});
  EXPECT_EQ(status("waiting_messages"), "2");
  limit_full_queue(*this, -1);
  start();
  EXPECT_EQ(numbers(take(1)), Numbers{3});
  EXPECT_EQ(numbers(take_all("full")), range(1, 2));
}

TEST_P(StoredState, SeveralTablesKeepTheirIdsSince020) {
  sql("CREATE TABLE outbox (id serial PRIMARY KEY, type text, payload text)");
  for (const std::string tenant : {"a", "b", "c"}) create_tenant(*this, tenant);
  init();
  sql("INSERT INTO outbox (type, payload) VALUES ('placed', '1')");
  init(kTenants + Strings{"--table", "outbox"});
  sql(into_tenant("a", 2) + into_tenant("b", 3) + into_tenant("c", 4) + "DROP SCHEMA tenant_b CASCADE");
  create_tenant(*this, "b");
  init(settings);
  sql(into_tenant("b", 5) + "INSERT INTO tenant_c.outbox (payload, headers) VALUES ('6', '{\"CC\": []}')");
  const Messages sent = drain(settings + kParkInvalid);
  ASSERT_EQ(numbers(sent), range(1, 5));
  sql("ALTER SCHEMA tenant_a RENAME TO tenant_z");
  Sandbox::init(settings + Strings{"--accept-gap"});
  sql(into_tenant("z", 7) + into_tenant("b", 8) + "INSERT INTO outbox (type, payload) VALUES ('placed', '9')");
  const Strings replay = Strings{"replay", "--from-lsn", "earliest"} + settings + kParkInvalid;
  const Messages by_the_release = deliver(replay);

  upgrade();
  const Messages rest = without_buckets(drain(settings));
  EXPECT_EQ(numbers(rest), range(7, 9));
  ASSERT_GE(by_the_release.size(), rest.size());
  EXPECT_EQ(rest, unmarked({by_the_release.end() - 3, by_the_release.end()}));
  EXPECT_EQ(without_buckets(deliver(replay)), by_the_release);
  sql("UPDATE outbox_relay.parked SET fields = fields || '{\"headers\": null}'");
  EXPECT_EQ(ids(deliver(Strings{"parked", "retry", "--all"} + settings)), Strings{"tenant_c.outbox:2"});
}

TEST_P(StoredState, APlaceInAStreamSince020) {
  StreamReader stream(*this);
  destination = stream.flags(stream.port());
  init();
  bookmark();
  insert(3);
  ASSERT_TRUE(exits(0, command({"run", "--drain"})));
  insert(2);
  upgrade();
  rewind();  // so that only the stream knows what it has
  ASSERT_TRUE(exits(0, command({"run", "--drain"})));
  EXPECT_EQ(numbers(stream.take_all()), range(1, 5));
}

TEST_P(StoredState, ASlotThatIsPreparedForAMajorUpgradeSince020) {
  init();
  insert();
  drain();
  ASSERT_TRUE(exits(0, command({"prepare-upgrade", "--drop-slots"})));
  upgrade();
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{2});
}

// A queue can be declared again only with the arguments that it has.
TEST_P(StoredState, AQueueFromInitKeepsItsMessages) {
  const Strings queue = {"--queue", "orders=order.#"};
  Sandbox::init(queue);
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
