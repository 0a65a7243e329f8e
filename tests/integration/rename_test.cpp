#include "tests/support/fixture.h"

namespace outbox::test {
namespace {

class Rename : public RelayTest {};
FOR_EACH_PLUGIN(Rename);

// pgoutput follows the table itself. wal2json selects by name, so it never sends the row in the middle.
TEST_P(Rename, ThereAndBackWhileNoRelayRunsIsDeliveredOrReported) {
  init();
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{1});
  sql("ALTER TABLE outbox RENAME TO elsewhere");
  sql("INSERT INTO elsewhere (aggregate_type, aggregate_id, event_type, payload) VALUES ('order', 1, 'placed', '100')");
  sql("ALTER TABLE elsewhere RENAME TO outbox");
  insert();
  if (plugin == "pgoutput") {
    EXPECT_EQ(numbers(drain()), (Numbers{100, 2}));
  } else {
    const std::uint64_t before = confirmed_lsn();
    EXPECT_TRUE(exits(3, command({"run", "--drain"}), {"outbox"}));
    EXPECT_EQ(confirmed_lsn(), before);
  }
}

}  // namespace
}  // namespace outbox::test
