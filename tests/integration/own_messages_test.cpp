// What the relay writes into the WAL, and what it believes of what it finds there.
#include "tests/support/fixture.h"
#include "tests/support/tenants.h"

namespace outbox::test {
namespace {

class OwnMessages : public RelayTest {};
FOR_EACH_PLUGIN(OwnMessages);

// Debezium forwards every logical message.
TEST_P(OwnMessages, NoneIsWrittenUnlessTheTablesChange) {
  const std::string other = name + "_other";
  sql("SELECT pg_create_logical_replication_slot('" + other + "', 'test_decoding')");
  init();
  const std::string since = now();
  Process& relay = start(kFrequentChecks);
  insert();
  sql.wait_until("(SELECT max(marked_at) FROM outbox_relay.time_marks) > (SELECT max(created_at) FROM outbox)");
  relay.stop();
  EXPECT_EQ(numbers(drain()), Numbers{1});
  EXPECT_EQ(numbers(deliver({"replay", "--since", since})), Numbers{1});
  EXPECT_TRUE(exits(0, command({"teardown", "--yes"})));
  EXPECT_EQ(
      sql("SELECT data FROM pg_logical_slot_peek_changes('" + other + "', NULL, NULL) WHERE data LIKE 'message%'"),
      Strings{});
}

TEST_P(OwnMessages, OneThatAnotherRoleForgesChangesNothing) {
  init();
  Process& relay = start();
  Sql stranger(postgres.url(name, {create_role("LOGIN")}));
  for (int round = 0; round < 3; ++round) {
    stranger("SELECT pg_logical_emit_message(true, 'outbox_relay', 'tables of slot " + slot +
             "') FROM generate_series(1, 1000)");
    insert();
  }
  EXPECT_EQ(numbers(take(3)), range(1, 3));
  EXPECT_EQ(relay.count_logged("streaming from slot"), 1U);
}

// As is reported of Aurora.
TEST_P(OwnMessages, ThePositionThatTheServerGivesForOneIsNotUsed) {
  const std::string flush = sql.number("SHOW server_version_num") < 170000 ? "" : ", boolean";
  sql("ALTER FUNCTION pg_logical_emit_message(boolean, text, text" + flush + ") RENAME TO true_emit;" +
      "CREATE FUNCTION pg_catalog.pg_logical_emit_message(boolean, text, text) RETURNS pg_lsn LANGUAGE sql AS "
      "'SELECT true_emit($1, $2, $3) + 1e13'");
  create_tenant(*this, "a");
  init(kTenants);
  Process& relay = start(kTenants);
  create_tenant(*this, "b");
  init(kTenants);
  sql(into_tenant("b", 1) + into_tenant("a", 2));
  EXPECT_EQ(numbers(take(2)), range(1, 2));
  relay.stop();
  sql(into_tenant("b", 3));
  EXPECT_EQ(numbers(drain(kTenants)), Numbers{3});
  EXPECT_EQ(numbers(deliver(Strings{"replay", "--from-lsn", "earliest"} + kTenants)), range(1, 3));
}

// Origins belong to the whole server.
class ReplicationOrigin : public PrivatePostgresTest {
 protected:
  void insert_as_of_last_year(int body) {
    applier_("BEGIN; SELECT pg_replication_origin_xact_setup('0/1', now() - interval '1 year');" + kInsertEvents +
             "VALUES ('order', 1, 'placed', '" + std::to_string(body) + "'); COMMIT");
  }

  Sql applier_{postgres_url};
};
FOR_EACH_PLUGIN(ReplicationOrigin);

TEST_P(ReplicationOrigin, AReplayByTimeGoesByWhenACommitWasMadeHere) {
  const std::string before_history = now();
  init();
  applier_("SELECT pg_replication_origin_create('far'); SELECT pg_replication_origin_session_setup('far')");
  insert_as_of_last_year(1);
  EXPECT_EQ(numbers(drain()), Numbers{1});
  const std::string since = now();
  insert_as_of_last_year(2);
  const std::string until = now();
  EXPECT_EQ(numbers(drain()), Numbers{2});
  insert_as_of_last_year(3);
  EXPECT_EQ(numbers(deliver({"replay", "--since", since})), range(2, 3));
  EXPECT_EQ(numbers(deliver({"replay", "--since", since, "--until", until})), Numbers{2});
  EXPECT_TRUE(exits(3, command({"replay", "--since", before_history}), {"history reaches back to"}));
}

}  // namespace
}  // namespace outbox::test
