// No two events have the same identity, and one that is sent again keeps its own.
#include "tests/support/fixture.h"
#include "tests/support/tenants.h"

namespace outbox::test {
namespace {

const Strings kAsCloudEvents = {"--format", "cloudevents-binary"};

std::string source_of(const Messages& messages) { return messages.at(0).headers.at("cloudEvents_source").text; }

class Identity : public RelayTest {};
FOR_EACH_PLUGIN(Identity);

TEST_P(Identity, SlotsOfOneNameHaveSourcesOfTheirOwnThatEveryVerbUses) {
  init();
  insert();
  const std::string source = source_of(drain(kAsCloudEvents));
  EXPECT_TRUE(source.starts_with("/outbox-relay/" + slot + "/")) << source;
  EXPECT_EQ(source_of(deliver(Strings{"replay", "--from-lsn", "earliest"} + kAsCloudEvents)), source);
  drop_slot(slot);
  init({"--accept-gap"});
  EXPECT_EQ(source_of(deliver(Strings{"backfill", "--all"} + kAsCloudEvents)), source);

  Sandbox other{plugin, {.postgres = Tenancy::kPrivate}};
  other.slot = slot;
  other.init();
  other.insert();
  EXPECT_NE(source_of(other.drain(kAsCloudEvents)), source);
}

TEST_P(Identity, ASlotThatMayHaveSentEventsKeepsItsSource) {
  create_slot_by_sql();
  init();
  insert();
  EXPECT_EQ(source_of(drain(kAsCloudEvents)), "/outbox-relay/" + slot);
}

TEST_P(Identity, AMessagePrefixShiftsNoRowsId) {
  sql("CREATE TABLE outbox (event_type text DEFAULT 'placed', payload text)");
  init();
  sql(R"(SELECT pg_logical_emit_message(true, 'events', '{"event_type": "placed", "payload": 1}');)"
      "INSERT INTO outbox (payload) VALUES (2), (3)");
  const Strings rows = ids(drain());
  const Messages all = deliver({"replay", "--from-lsn", "earliest", "--message-prefix", "events"});
  EXPECT_EQ(ids(all), Strings{"message:" + all.at(0).lsn() + "-0"} + rows);
}

class Since15SharedTable : public SandboxTest {
 protected:
  Since15SharedTable() : SandboxTest({}, "pgoutput") {}
};

TEST_F(Since15SharedTable, RelaysWithRowFiltersGiveDifferentIds) {
  sql("CREATE TABLE outbox (half int, event_type text DEFAULT 'placed', payload text)");
  for (const std::string half : {"0", "1"}) {
    slot = name + "_" + half;
    sql("CREATE PUBLICATION " + slot + " FOR TABLE outbox WHERE (half = " + half + ") WITH (publish = 'insert')");
    init();
  }
  sql("INSERT INTO outbox (half, payload) VALUES (0, 1), (1, 2)");
  for (const std::string half : {"0", "1"}) {
    slot = name + "_" + half;
    const Messages messages = drain();
    EXPECT_EQ(ids(messages), Strings{slot + ":" + messages.at(0).lsn() + "-0"});
  }
}

class RestoredTenant : public RelayTest {
 protected:
  void SetUp() override {
    for (const std::string tenant : {"a", "b"}) create_tenant(*this, tenant);
    init(kTenants);
  }

  void dump() {
    ASSERT_TRUE(
        exits(0, Process({Postgres::program("pg_dump"), "-Fc", "-n", "tenant_a", "-f", file_, postgres_url}).wait()));
  }
  void restore(const Strings& flags = {}) {
    ASSERT_TRUE(exits(
        0, Process(Strings{Postgres::program("pg_restore"), "--clean", "-d", postgres_url, file_} + flags).wait()));
  }
  Strings ids_after_init() {
    init(kTenants + Strings{"--accept-gap"});
    return ids(deliver({"backfill", "--table", "tenant_a.outbox", "--all"}));
  }

 private:
  TempDir folder_;
  std::string file_ = folder_.path() + "/tenant.dump";
};
FOR_EACH_PLUGIN(RestoredTenant);

TEST_P(RestoredTenant, ItsRowsKeepTheirIdsAndThoseThatItsSequenceRepeatsAreNew) {
  Strings expected;
  for (int body = 1; body <= 10; ++body) {
    sql(into_tenant("a", body));
    expected.push_back("tenant_a.outbox:" + std::to_string(body));
  }
  dump();
  sql(into_tenant("a", 11));
  EXPECT_EQ(ids(drain(kTenants)), expected + Strings{"tenant_a.outbox:11"});

  restore();
  sql(into_tenant("a", 12));
  expected.emplace_back("tenant_a.outbox#3:11");
  EXPECT_EQ(ids_after_init(), expected);
  sql(into_tenant("a", 13));
  expected.emplace_back("tenant_a.outbox#3:12");
  EXPECT_EQ(ids(drain(kTenants)), Strings{expected.back()});

  dump();
  restore({"--single-transaction"});
  // A dump of the first table would have other events with these two ids.
  expected.resize(10);
  EXPECT_EQ(ids_after_init(), expected + (Strings{"tenant_a.outbox#4:11", "tenant_a.outbox#4:12"}));
}

TEST_P(RestoredTenant, ANewOneFromATemplateIsNotTakenForOneAfterARewrite) {
  dump();
  restore();
  sql(into_tenant("a", 1));
  sql("ALTER TABLE tenant_a.outbox ALTER id TYPE bigint");
  EXPECT_EQ(ids_after_init(), Strings{"tenant_a.outbox#3:1"});
}

TEST_P(RestoredTenant, NorAfterItsKeyIsRebuilt) {
  dump();
  restore();
  sql(into_tenant("a", 1));
  sql("REINDEX TABLE CONCURRENTLY tenant_a.outbox");
  EXPECT_EQ(ids_after_init(), Strings{"tenant_a.outbox#3:1"});
}

TEST_P(RestoredTenant, NorIsOneThatGetsItsKeyLate) {
  sql("DROP TABLE tenant_a.outbox; CREATE TABLE tenant_a.outbox (id serial, event_type text DEFAULT 'placed', payload "
      "json)");
  sql(into_tenant("a", 1));
  sql("ALTER TABLE tenant_a.outbox ADD PRIMARY KEY (id)");
  EXPECT_EQ(ids_after_init(), Strings{"tenant_a.outbox#3:1"});
}

}  // namespace
}  // namespace outbox::test
