#include <csignal>

#include "tests/support/broker_control.h"
#include "tests/support/fixture.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

class FrozenBroker : public PrivateBrokerTest {};
FOR_ONE_PLUGIN(FrozenBroker);

TEST_P(FrozenBroker, TheSlotWaitsAndTheRowSurvivesAKill) {
  init();
  BrokerControl{broker}.save_topology();
  require_frequent_reports();
  Process& relay = start();
  insert();
  wait_until_confirmed();
  ASSERT_EQ(numbers(take_all()), Numbers{1});
  broker.freeze();
  insert();
  sql("CREATE TABLE later AS SELECT 1");
  wait_until_reported();
  relay.signal(SIGKILL);
  sql.wait_until(slot_query("NOT active"));
  const std::uint64_t held_at = confirmed_lsn();

  broker.kill();  // Thawed instead, it would find the row in its socket buffer.
  Process& successor = spawn({"run"});
  broker.start();
  wait_until_confirmed();
  const Messages messages = take_all();
  ASSERT_EQ(first_deliveries(messages).back(), 2);
  EXPECT_LE(held_at, parse_lsn(messages.back().lsn()));
  EXPECT_TRUE(exits(0, successor.stop()));
}

class BackPressure : public RelayTest {
 protected:
  static constexpr int kRows = 2000;
  static constexpr std::size_t kRowBytes = 10'000;

  // Commits more than the sockets can buffer while no confirm can arrive. Returns how many rows the relay sent.
  std::size_t rows_sent_unconfirmed(const Strings& flags) {
    init();
    require_frequent_reports();
    sql("ALTER TABLE outbox ALTER payload TYPE text");
    Process& relay = start(flags);
    proxy_.freeze();
    const std::size_t before = proxy_.bytes_from_clients();
    sql(kInsertEvents +
        "SELECT 'order', n, 'placed', "
        "rpad(n::text, " +
        std::to_string(kRowBytes) + ") FROM generate_series(1, " + std::to_string(kRows) + ") n");
    wait_until("the relay sends", [&] { return proxy_.bytes_from_clients() > before + kRowBytes; });
    outlast_a_silent_stream();
    const std::size_t sent = (proxy_.bytes_from_clients() - before) / kRowBytes;
    proxy_.thaw();
    wait_until_confirmed();
    EXPECT_EQ(numbers(take_all()), range(1, kRows));
    EXPECT_EQ(relay.count_logged("streaming from slot"), 1U);
    return sent;
  }

  void SetUp() override { amqp_url = broker.url(name, {.port = proxy_.port()}); }

 private:
  Proxy proxy_{broker.port()};
};
FOR_ONE_PLUGIN(BackPressure);

TEST_P(BackPressure, TheWindowIsBoundedInMessages) { EXPECT_EQ(rows_sent_unconfirmed({"--max-in-flight", "10"}), 10U); }

TEST_P(BackPressure, TheWindowIsBoundedInBytes) {
  const std::size_t sent = rows_sent_unconfirmed({"--max-in-flight-bytes", "100KiB"});
  EXPECT_GE(sent, 5U);
  EXPECT_LE(sent, 11U);
}

class QuietOutbox : public PrivatePostgresTest {};
FOR_EACH_PLUGIN(QuietOutbox);

TEST_P(QuietOutbox, RetainsNoWalForOtherTablesAndDatabases) {
  init();
  start();
  for (const std::string& database : {name, std::string("postgres")}) {
    Sql{postgres.url(database)}("CREATE TABLE noise AS SELECT repeat('x', 1000) FROM generate_series(1, 20000)");
    const std::string written = wal_lsn();
    // PostgreSQL moves restart_lsn only to records of running transactions, which a checkpoint writes.
    wait_until("the WAL of " + database + " is let go", [&] {
      sql("CHECKPOINT");
      wait_until_confirmed();
      return sql.holds(slot_query("restart_lsn >= '" + written + "'"));
    });
  }
  EXPECT_EQ(depth(), 0U);
}

}  // namespace
}  // namespace outbox::test
