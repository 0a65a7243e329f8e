#include "tests/support/fixture.h"
#include "tests/support/parking.h"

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

TEST_P(Rename, OfTheOnlyTableIsFollowedByPgoutputAndKeepsItsIds) {
  sql("CREATE TABLE outbox (id serial PRIMARY KEY, type text, payload text)");
  init();
  sql("INSERT INTO outbox (type, payload) VALUES ('placed', '1'); ALTER TABLE outbox RENAME TO events");
  const Strings renamed = {"--table", "events"};
  if (plugin == "wal2json") {
    EXPECT_TRUE(exits(3, command({"run", "--drain"}), {"public.outbox was renamed"}));
    init(renamed + Strings{"--accept-gap"});
  } else {
    init();
    EXPECT_TRUE(sql.holds("to_regclass('outbox') IS NULL"));
  }
  sql("INSERT INTO events (type, payload) VALUES ('placed', '2')");
  const Messages messages = drain(renamed);
  ASSERT_EQ(numbers(messages), range(1, 2));
  EXPECT_EQ(messages[1].id(), "2");
  EXPECT_FALSE(messages[1].headers.contains("outbox_table"));
}

TEST_P(Rename, ANewColumnDoesNotTakeTheRoleOfAnOldOne) {
  sql("CREATE TABLE outbox (event_id int, type text, content text)");
  init();
  start();
  sql("ALTER TABLE outbox ADD id serial, ADD event_type text DEFAULT '', ADD payload jsonb");
  sql("INSERT INTO outbox VALUES (101, 'paid', 'text')");
  const Message message = take(1).at(0);
  EXPECT_EQ((Strings{message.id(), message.routing_key, message.body}), (Strings{"101", "paid", "text"}));
}

TEST_P(Rename, ARenamedColumnIsFollowedOrHeldButNotLeftOut) {
  init();
  insert();
  sql("ALTER TABLE outbox RENAME event_type TO kind");
  Process& relay = start(kHold + Strings{"--column", "event_type=kind"});
  EXPECT_EQ(take(1).at(0).routing_key, "order.placed");

  sql("ALTER TABLE outbox RENAME kind TO sort");
  sql("INSERT INTO outbox (aggregate_type, aggregate_id, sort) VALUES ('order', 1, 'paid')");
  relay.wait_for_log("restart with --column event_type=");
  relay.stop();
  EXPECT_EQ(drain({"--column", "event_type=sort"}).at(0).routing_key, "order.paid");
}

TEST_P(Rename, ADroppedDomainIsWarnedOf) {
  sql("CREATE DOMAIN note AS text; CREATE TABLE outbox (payload note)");
  init();
  sql("INSERT INTO outbox VALUES ('1'); ALTER TABLE outbox ALTER payload TYPE text; DROP DOMAIN note");
  EXPECT_TRUE(exits(0, command({"run", "--drain"}), {"read as text"}));
  EXPECT_EQ(numbers(take_all()), Numbers{1});
}

}  // namespace
}  // namespace outbox::test
