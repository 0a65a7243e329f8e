// The step from a release's schema to the current one.
#include "tests/support/checker.h"
#include "tests/support/parking.h"
#include "tests/support/subscriber.h"
#include "tests/upgrade/versions.h"

namespace outbox::test {
namespace {

// Without the lines of psql's \restrict, whose key is random.
Strings structure_of(const Sandbox& box) {
  const Outcome dump =
      Process({Postgres::program("pg_dump"), "--schema-only", "--schema=outbox_relay", box.postgres.url(box.name)})
          .wait();
  EXPECT_TRUE(exits(0, dump, {"CREATE TABLE outbox_relay.slots"}));
  Strings all = lines(dump.out);
  std::erase_if(all, [](const std::string& line) { return line.starts_with('\\'); });
  return all;
}

class Migration : public UpgradeTest {
 protected:
  void expect_the_structure_of_a_new_schema() {
    Sandbox fresh(plugin);
    fresh.init();
    EXPECT_EQ(structure_of(*this), structure_of(fresh));
  }
};
FOR_EACH_PLUGIN(Migration);

TEST_P(Migration, ByInitGivesTheSameSchemaAsANewOne) {
  init();
  upgrade();
  expect_the_structure_of_a_new_schema();
}

TEST_P(Migration, ByThePrintedScriptGivesTheSameSchemaAsANewOne) {
  init();
  insert_event(*this, 0, kForbiddenHeader);
  drain(kParkInvalid);
  insert();
  relay_path = relay_binary();
  ASSERT_TRUE(exits(0, psql(command({"init", "--print-sql", "--plugin", plugin}).out)));
  expect_the_structure_of_a_new_schema();
  EXPECT_EQ(parked(*this).size(), 1U);
  EXPECT_EQ(numbers(drain()), Numbers{1});
}

TEST_P(Migration, IsLeftToInit) {
  init();
  relay_path = relay_binary();
  for (const Strings& verb : {Strings{"run", "--drain"},
                              {"status"},
                              {"tail"},
                              {"replay", "--from-lsn", "earliest"},
                              {"backfill", "--all"},
                              {"parked", "list"},
                              {"prepare-upgrade", "--drop-slots"},
                              {"teardown", "--yes"}})
    EXPECT_TRUE(exits(2, command(verb), {"version 1", "`outbox-relay init"})) << verb.front();
  EXPECT_EQ(command({"check"}).status, 2);
  EXPECT_EQ(schema_version(), 1);
}

TEST_P(Migration, ThatFailsChangesNothing) {
  init();
  sql("CREATE VIEW report AS SELECT reason FROM outbox_relay.parked");
  const Strings before = structure_of(*this);
  relay_path = relay_binary();
  EXPECT_TRUE(exits(2, command({"init"}), {"cannot install version 2", "view public.report"}));
  EXPECT_EQ(structure_of(*this), before);
  relay_path = released_binary();
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{1});
}

TEST_P(Migration, StopsTheReleaseAndItsStandbyAndLosesNothing) {
  init();
  Process& active = start();
  Process& standby = spawn({"run"});
  standby.wait_for_log("waiting as a standby");
  Checker checker(*this);
  wait_until("the release delivers", [&] { return depth() >= 50; });
  upgrade();
  checker.witness_fault("both have stopped", [&] { return !active.running() && !standby.running(); });
  EXPECT_TRUE(exits(2, active.wait(), {"version 2"}));
  EXPECT_TRUE(exits(2, standby.wait(), {"version 2"}));
  checker.wait_for_commits();
  start();
  EXPECT_EQ(checker.finish().failures(), "");
}

TEST_P(Migration, StopsTheReleaseInADatabaseThatHasNoSchema) {
  create_slot_by_sql();
  Sandbox::init({"--only", "amqp"});
  Process& released = start();
  relay_path = relay_binary();
  init();
  EXPECT_TRUE(exits(2, released.wait(), {"version 2"}));
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{1});
}

TEST_P(Migration, KeepsTheRightsOfTheRoleThatMakesBackups) {
  init({"--message-prefix", "events"});
  const std::string backup = postgres.url(name, {create_role("LOGIN")});
  sql("GRANT SELECT ON ALL TABLES IN SCHEMA public, outbox_relay TO " + name);
  upgrade();
  EXPECT_TRUE(exits(0, Process({Postgres::program("pg_dump"), backup}).wait(), {"COPY outbox_relay.set_aside_events"}));
}

TEST_P(Migration, ByASuperuserLeavesTheSchemaToItsOwner) {
  postgres_url = postgres.url(name, {create_role("LOGIN REPLICATION")});
  sql("ALTER DATABASE " + name + " OWNER TO " + name);
  init();
  upgrade();
  EXPECT_EQ(sql("SELECT relowner::regrole FROM pg_class WHERE relnamespace = 'outbox_relay'::regnamespace UNION "
                "SELECT proowner::regrole FROM pg_proc WHERE pronamespace = 'outbox_relay'::regnamespace"),
            Strings{name});
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{1});
  EXPECT_TRUE(exits(0, command({"teardown", "--yes"})));
  EXPECT_EQ(schema_version(), 0);
}

class MigrationBesideASubscriber : public UpgradeTest {
 protected:
  MigrationBesideASubscriber() : UpgradeTest({.postgres = Tenancy::kPrivate}) {}
};
FOR_ONE_PLUGIN(MigrationBesideASubscriber);

TEST_P(MigrationBesideASubscriber, WaitsUntilThatIsPrepared) {
  init();
  insert_event(*this, 0, kForbiddenHeader);
  drain(kParkInvalid);
  Subscriber subscriber(*this);
  start();
  relay_path = relay_binary();
  const Outcome refusal = command({"init"});
  ASSERT_TRUE(exits(2, refusal, {"everything", "--extend-schema"}));
  subscriber.prepare_as_printed(refusal.out);
  insert();
  EXPECT_EQ(numbers(take(1)), Numbers{1}) << "the release is still at work";
  wait_until_confirmed();
  subscriber.refresh_and_catch_up();

  init({"--extend-schema"});
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{2});
  subscriber.refresh_and_catch_up();
  subscriber.take_over();
  expect_a_new_primary_to_serve(*this);
}

}  // namespace
}  // namespace outbox::test
