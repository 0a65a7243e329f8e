// Tables that only one of the plugins can serve.
#include "tests/support/fixture.h"

namespace outbox::test {
namespace {

class TableKind : public RelayTest {
 protected:
  void add_partition(int number) {
    const std::string value = std::to_string(number);
    sql("CREATE TABLE part_" + value + " PARTITION OF outbox FOR VALUES IN (" + value + ")");
  }

  // A slot that `init` did not vet.
  void create_own_slot() {
    sql("CREATE PUBLICATION " + slot + " FOR TABLE outbox");
    sql("SELECT pg_create_logical_replication_slot('" + slot + "', '" + plugin + "')");
  }

  void create_partitioned_table() {
    sql("CREATE TABLE outbox (id int PRIMARY KEY, type text, payload text) PARTITION BY LIST (id)");
    add_partition(1);
  }

  void create_table_with_generated_type() {
    sql("CREATE TABLE outbox (payload jsonb, type text GENERATED ALWAYS AS (payload ->> 'kind') STORED)");
  }

  // Checks the way out that `refusal` names. False before PostgreSQL 18, where that is another plugin.
  bool publish_generated_column_as_advised(const Outcome& refusal) {
    const bool possible = sql.number("SHOW server_version_num") >= 180000;
    EXPECT_TRUE(exits(2, refusal, {R"("type")", possible ? "publish_generated_columns" : "--plugin wal2json"}));
    if (possible) sql("ALTER PUBLICATION " + after_last("ALTER PUBLICATION ", refusal.err));
    return possible;
  }

  std::string routing_key_of_new_row(const Strings& flags = {}) {
    sql(R"(INSERT INTO outbox VALUES ('{"kind": "paid"}'))");
    return drain(flags).at(0).routing_key;
  }
};
FOR_EACH_PLUGIN(TableKind);

TEST_P(TableKind, InheritanceIsRefusedAtStartAndIsAGapLater) {
  sql("CREATE TABLE outbox (payload text); CREATE TABLE heir () INHERITS (outbox)");
  const Outcome refusal = command({"init", "--plugin", plugin});
  ASSERT_TRUE(exits(2, refusal, {"heir inherits"}));
  sql("ALTER TABLE " + after_last("ALTER TABLE ", refusal.err));
  init();
  Process& relay = start(kFrequentChecks);
  sql("ALTER TABLE heir INHERIT outbox");
  EXPECT_TRUE(exits(3, relay.wait(), {"heir"}));
}

TEST_P(TableKind, Since15PartitionsAreFollowedByPgoutputAsTheyAreAdded) {
  create_partitioned_table();
  if (plugin == "wal2json") {
    EXPECT_TRUE(exits(2, command({"init", "--plugin", plugin}), {"partitioned", "--plugin pgoutput"}));
    EXPECT_EQ(slots(), Strings{});
  }
  ASSERT_TRUE(exits(0, command({"init", "--queue", "events=#"}), {"pgoutput"}));
  Process& relay = start(kFrequentChecks + Strings{"--after-confirm", "delete"});
  sql("INSERT INTO outbox VALUES (1, 'first', '1')");
  Messages messages = take(1);

  add_partition(2);
  sql("CREATE TABLE reordered (payload text, type text, id int NOT NULL); "
      "ALTER TABLE outbox ATTACH PARTITION reordered FOR VALUES IN (3)");
  sql("INSERT INTO outbox VALUES (2, 'added', '2'); INSERT INTO reordered VALUES ('3', 'attached', 3)");
  for (const Message& message : take(2)) messages.push_back(message);
  sql.wait_until("SELECT count(*) = 0 FROM outbox");
  sql("DROP TABLE part_1");
  add_partition(4);
  sql("INSERT INTO outbox VALUES (4, 'after', '4')");
  messages.push_back(take(1).at(0));

  EXPECT_EQ(numbers(messages), range(1, 4));
  EXPECT_EQ(messages.at(2).routing_key, "attached");
  EXPECT_TRUE(exits(0, relay.stop()));
  EXPECT_EQ(unmarked(deliver({"replay", "--from-lsn", "earliest"})), messages);
}

TEST_P(TableKind, Since15ASlotThatWouldMissPartitionsIsRefusedAtStart) {
  create_partitioned_table();
  create_own_slot();
  EXPECT_TRUE(exits(2, command({"run"}), {plugin == "wal2json" ? "--plugin pgoutput" : "publish_via_partition_root"}));
}

TEST_P(TableKind, On14APartitionedTableIsRefused) {
  create_partitioned_table();
  EXPECT_TRUE(exits(2, command({"init", "--plugin", plugin}), {"PostgreSQL 14", "public.outbox", "15 or later"}));
  EXPECT_EQ(slots(), Strings{});
  create_own_slot();
  EXPECT_TRUE(exits(2, command({"run", "--drain"}), {"PostgreSQL 14"}));
}

TEST_P(TableKind, InitServesAGeneratedColumnOrNamesTheWayOut) {
  create_table_with_generated_type();
  if (plugin == "pgoutput") {
    const Outcome refusal = command({"init", "--plugin", plugin});
    EXPECT_EQ(slots(), Strings{});
    if (!publish_generated_column_as_advised(refusal)) return;
  }
  init();
  EXPECT_EQ(routing_key_of_new_row(), "paid");
}

TEST_P(TableKind, ASlotThatWouldMissAGeneratedColumnIsRefusedAtStart) {
  create_table_with_generated_type();
  create_own_slot();
  ASSERT_TRUE(exits(0, command({"init", "--only", "amqp", "--queue", "events=#"})));
  EXPECT_EQ(routing_key_of_new_row({"--column", "event_type=", "--routing-key", "unmapped"}), "unmapped");
  if (plugin == "pgoutput") {
    if (!publish_generated_column_as_advised(command({"run"}))) return;
    // Any row from before that change lacks the column.
    EXPECT_TRUE(exits(3, command({"run", "--drain"}), {"may have left out a generated column"}));
    ASSERT_TRUE(exits(0, command({"init", "--only", "postgres", "--accept-gap"})));
  }
  EXPECT_EQ(routing_key_of_new_row(), "paid");
}

}  // namespace
}  // namespace outbox::test
