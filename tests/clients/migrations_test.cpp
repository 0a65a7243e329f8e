// The recipes of docs/recipes.md for a schema that a migration tool owns: first the trouble, then the cure.
#include "tests/clients/recipe.h"
#include "tests/support/runbook_fixture.h"

namespace outbox::test {
namespace {

class Migrations : public RunbookTest {
 protected:
  void migrate() { sql(read_file(OUTBOX_SOURCE_DIR "/schemas/outbox.sql")); }

  void expect_events_to_flow() {
    declare_queue(kQueue, "#");
    expect_the_stream_to_resume_with(1);
  }
};
FOR_EACH_PLUGIN(Migrations);

TEST_P(Migrations, InitWaitsForTheTable) {
  open("Migrations own the table", "recipes.md");
  EXPECT_TRUE(exits(2, command({"init", "--no-create-table", "--plugin", plugin})));
  EXPECT_TRUE(sql.holds("to_regclass('outbox') IS NULL"));

  migrate();
  ASSERT_TRUE(exits(0, step({"OUTBOX_RELAY_PLUGIN=" + plugin})));
  expect_events_to_flow();
}

TEST_P(Migrations, AlembicLeavesTheRelaysTablesAlone) {
  const Strings alembic = python("sqlalchemy_producer.py") + Strings{postgres_url};
  ASSERT_TRUE(mentions(read_file(alembic.at(1)), {recipe("def include_name")}));
  ASSERT_TRUE(exits(0, Process(alembic + Strings{"migrate"}).wait()));
  init();
  EXPECT_TRUE(exits(0, Process(alembic + Strings{"compare"}).wait(),
                    {"drop_table('set_aside_events', schema='outbox_relay')"}));
  EXPECT_TRUE(exits(0, Process(alembic + Strings{"compare-filtered"}).wait(), {"\n    pass\n"}));
}

TEST_P(Migrations, ThePrintedSqlRunsOutsideATransaction) {
  open("The printed SQL fails in a migration", "recipes.md");
  migrate();
  const TempDir dir;
  const std::string script = dir.write("init.sql", command({"init", "--print-sql", "--plugin", plugin}).out);
  Process migration({Postgres::program("psql"), "-X", "-v", "ON_ERROR_STOP=1", "-1", "-f", script, postgres_url});
  EXPECT_TRUE(
      exits(3, migration.wait(), {"cannot create logical replication slot in transaction that has performed writes"}));

  ASSERT_TRUE(exits(0, step({"OUTBOX_RELAY_PLUGIN=" + plugin})));
  ASSERT_TRUE(exits(0, command({"init", "--only", "amqp"})));
  expect_events_to_flow();
}

TEST_P(Migrations, TheRelayStartsAfreshAfterAReset) {
  open("Resetting a development database", "recipes.md");
  init();
  sql(kInsertEvents + "VALUES ('order', '1', 'undelivered', '98')");
  sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
  migrate();
  sql(kInsertEvents + "VALUES ('order', '2', 'seeded', '99')");
  EXPECT_TRUE(exits(3, command({"run", "--drain"})));

  ASSERT_TRUE(exits(0, step({"OUTBOX_RELAY_PLUGIN=" + plugin})));
  expect_events_to_flow();
}

TEST_P(Migrations, ADroppedDatabaseTakesItsSlotsAlong) {
  const std::string database = name + "_dev";
  postgres_url = postgres.url(database);
  const auto create_and_relay = [&](int number) {
    sql("CREATE DATABASE " + database);
    init();
    Sql{postgres_url}(kInsertEvents + "VALUES ('order', '1', 'placed', '" + std::to_string(number) + "')");
    EXPECT_EQ(numbers(drain()), Numbers{number});
    sql.wait_until("SELECT NOT bool_or(active) FROM pg_replication_slots WHERE database = '" + database + "'");
    sql("DROP DATABASE " + database);
  };
  create_and_relay(1);
  create_and_relay(2);
}

}  // namespace
}  // namespace outbox::test
