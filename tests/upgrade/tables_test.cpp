// The release knows one table for each slot, and would pass over the rows of any other.
#include "tests/support/parking.h"
#include "tests/support/tenants.h"
#include "tests/upgrade/versions.h"

namespace outbox::test {
namespace {

class TablesUpgrade : public UpgradeTest {};
FOR_EACH_PLUGIN(TablesUpgrade);

TEST_P(TablesUpgrade, ASlotGetsMoreTablesOnlyOnceTheReleaseHasLetGoAndThenRefusesIt) {
  sql("CREATE TABLE outbox (id serial PRIMARY KEY, type text, payload text)");
  create_tenant(*this, "a");
  init();
  sql("INSERT INTO outbox (type, payload) VALUES ('placed', '1')");
  bookmark();
  park_backlog();
  Process& released = start();
  upgrade();
  const Strings tables = kTenants + Strings{"--table", "outbox"};
  EXPECT_TRUE(exits(1, command(Strings{"init"} + tables), {"only while no relay holds it"}));
  released.stop();
  sql("INSERT INTO outbox (type, payload) VALUES ('placed', '2')");
  init(tables);
  sql(into_tenant("a", 3));

  downgrade();
  for (const std::string table : {"outbox", "tenant_a.outbox", ""}) {
    EXPECT_TRUE(
        exits(2, command({"run", "--drain", "--table", table, "--message-prefix", "events"}), {"release 0.2.0"}));
  }
  EXPECT_TRUE(exits(2, command({"init"}), {"release 0.2.0"}));
  EXPECT_TRUE(mentions(command({"init", "--accept-gap"}).err, {"serves several tables"}));
  EXPECT_TRUE(exits(1, command({"teardown", "--yes"}), {"dropped nothing"}));

  upgrade();
  EXPECT_EQ(ids(drain(tables)), (Strings{"2", "tenant_a.outbox:1"}));
  EXPECT_EQ(ids(deliver({"parked", "retry", "--all", "--after-confirm", "delete"})), Strings{"1"});
  EXPECT_EQ(rows(), Numbers{2});
}

}  // namespace
}  // namespace outbox::test
