// One table's locks, writers and rows do not hold up another's events.
#include "tests/support/fixture.h"
#include "tests/support/monitor.h"
#include "tests/support/tenants.h"

namespace outbox::test {
namespace {

class Neighbours : public RelayTest {
 protected:
  void SetUp() override {
    for (const std::string tenant : {"a", "b"}) create_tenant(*this, tenant);
    init(kTenants);
  }
};
FOR_EACH_PLUGIN(Neighbours);

TEST_P(Neighbours, AnIndexThatIsBeingBuiltHoldsUpOnlyItsOwnTablesCleanUpAndIsNamed) {
  const Strings flags = kTenants + Strings{"--after-confirm", "delete"};
  sql(into_tenant("a", 1) + into_tenant("b", 2));
  EXPECT_EQ(numbers(drain(flags)), range(1, 2));
  Sql builder(postgres_url);
  const std::string pid = "pid " + builder.value("SELECT pg_backend_pid()");
  builder("BEGIN; CREATE INDEX ON tenant_b.outbox (aggregate_id)");
  sql(into_tenant("a", 3));
  EXPECT_EQ(numbers(drain(flags)), Numbers{3});
  EXPECT_TRUE(exits(0, command(Strings{"check"} + flags)));

  builder(into_tenant("b", 4) + "COMMIT; BEGIN; CREATE INDEX ON tenant_b.outbox (event_type)");
  const Monitor monitor;
  Process& relay = start(flags + monitor.flags() + Strings{"--timeout", "4s"});
  EXPECT_EQ(numbers(take(1)), Numbers{4});
  relay.wait_for_log(pid);
  monitor.wait_for_readiness(503, "tenant_b.outbox");
  for (const std::string verb : {"status", "check"}) {
    wait_until(verb + " names the lock", [&] {
      return static_cast<bool>(
          mentions(command(Strings{verb} + kTenants).out, {"has locked table tenant_b.outbox", pid}));
    });
  }
  builder("COMMIT");
  sql.wait_until("NOT EXISTS (SELECT FROM tenant_b.outbox)");
}

TEST_P(Neighbours, ATenantJoinsWhileAnAuditWaitsForAWriter) {
  create_role("");
  Process& relay = start(kTenants + Strings{"--timeout", "1h"});
  Sql writer(postgres_url);
  writer("BEGIN;" + into_tenant("a", 4));
  sql(plugin == "wal2json" ? "GRANT USAGE ON SCHEMA tenant_a TO " + name
                           : "ALTER PUBLICATION " + slot + " OWNER TO " + name);
  sql(into_tenant("b", 1));
  relay.wait_for_log("the slot waits");
  create_tenant(*this, "c");
  init(kTenants);
  sql(into_tenant("c", 2) + into_tenant("b", 3));
  EXPECT_EQ(numbers(take(3)), range(1, 3));
  writer("COMMIT");
  wait_until_confirmed();
  EXPECT_EQ(numbers(take_all()), Numbers{4});
}

class SharedSchema : public RelayTest {};
FOR_EACH_PLUGIN(SharedSchema);

TEST_P(SharedSchema, AnUnrelatedLargeRowBesideManyOutboxesIsNotRead) {
  for (int table = 0; table < 9; ++table)
    sql("CREATE TABLE outbox_" + std::to_string(table) +
        " (id serial, event_type text DEFAULT 'placed', payload json)");
  sql("CREATE TABLE blobs (content text)");
  const Strings flags = {"--table", "outbox_*"};
  init(flags);
  Process& relay = start(flags);
  sql("INSERT INTO blobs VALUES (repeat('x', 50000000)); INSERT INTO outbox_8 (payload) VALUES ('1')");
  EXPECT_EQ(numbers(take(1)), Numbers{1});
  EXPECT_LT(relay.peak_rss_bytes(), 50'000'000U);
}

class TwoPhase : public RelayTest {};
FOR_EACH_PLUGIN(TwoPhase);

TEST_P(TwoPhase, SuchASlotIsRefusedAndItsCopyHasItsEvents) {
  create_slot_by_sql();
  drop_slot(slot);
  sql("SELECT pg_create_logical_replication_slot('" + slot + "', '" + plugin + "', false, true)");
  insert();
  for (const std::string verb : {"run", "init"}) EXPECT_TRUE(exits(2, command({verb}), {"two_phase"})) << verb;
  EXPECT_TRUE(mentions(command({"check"}).out, {"two_phase"}));
  const auto move = [&](const std::string& from, const std::string& to) {
    sql("SELECT pg_copy_logical_replication_slot('" + from + "', '" + to + "')");
    drop_slot(from);
  };
  move(slot, slot + "_copy");
  move(slot + "_copy", slot);
  init();
  EXPECT_EQ(numbers(drain()), Numbers{1});
}

}  // namespace
}  // namespace outbox::test
