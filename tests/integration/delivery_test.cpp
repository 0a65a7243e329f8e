#include <algorithm>
#include <array>
#include <future>

#include "tests/support/fixture.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

class Delivery : public RelayTest {
 protected:
  static std::string event(int number) {
    return kInsertEvents + "VALUES ('order', '1', 'placed', '" + std::to_string(number) + "');";
  }
};
FOR_EACH_PLUGIN(Delivery);

TEST_P(Delivery, StreamsEachEventWithoutWaitingForMore) {
  init();
  start();
  EXPECT_EQ(sql(walsender_query("pid")).size(), 1U);
  for (int number = 1; number <= 3; ++number) {
    insert();
    EXPECT_EQ(numbers(take(1)), Numbers{number});
  }
}

TEST_P(Delivery, DrainSendsEverythingCommittedOnce) {
  init();
  EXPECT_EQ(drain(), Messages{});
  sql("SET synchronous_commit = off");
  insert(3);
  EXPECT_EQ(numbers(drain()), range(1, 3));
  EXPECT_EQ(drain(), Messages{});
}

TEST_P(Delivery, FollowsCommitOrderAndSkipsRollbacks) {
  init();
  Sql slow(postgres_url);
  slow("BEGIN;" + event(2));
  sql(event(1));
  sql("BEGIN;" + event(-1) + "ROLLBACK");
  slow("SAVEPOINT s;" + event(-2) + "ROLLBACK TO s;" + event(3));
  EXPECT_EQ(numbers(drain()), Numbers{1});
  sql(event(4));
  slow("COMMIT");
  EXPECT_EQ(numbers(drain()), (Numbers{4, 2, 3}));
}

TEST_P(Delivery, OnlyInsertsIntoTheOutboxProduceMessages) {
  init();
  insert(2);
  sql("UPDATE outbox SET payload = '-1'; DELETE FROM outbox WHERE aggregate_id = '1'");
  sql("CREATE SCHEMA other; CREATE TABLE other.outbox (LIKE outbox); INSERT INTO other.outbox TABLE outbox");
  sql("SELECT pg_logical_emit_message(true, 'other', '-2'); TRUNCATE outbox");
  sql(event(3) + "DELETE FROM outbox");
  EXPECT_EQ(numbers(drain()), range(1, 3));
}

TEST_P(Delivery, RunsOnAnotherOwnersSlotWithTheLeastPrivileges) {
  sql(read_file(OUTBOX_SOURCE_DIR "/schemas/outbox.sql"));
  sql("CREATE PUBLICATION theirs FOR ALL TABLES; CREATE TABLE orders (LIKE outbox)");
  sql("SELECT pg_create_logical_replication_slot('" + slot + "', '" + plugin + "')");
  broker.api("PUT", "exchanges/" + name + "/outbox", R"({"type": "topic", "durable": true})");
  declare_queue(kQueue, "#");
  init({"--only", "postgres", "--publication", "theirs", "--history", "0"});
  postgres_url = postgres.url(name, {create_role("LOGIN REPLICATION")});
  amqp_url = broker.url(name, {create_write_only_user()});
  insert(2);
  sql("INSERT INTO orders TABLE outbox; UPDATE outbox SET payload = '-1'; DELETE FROM outbox; TRUNCATE outbox");
  EXPECT_EQ(numbers(drain({"--publication", "theirs"})), range(1, 2));
}

TEST_P(Delivery, DoesNotPayARoundTripForEachMessage) {
  init();
  Proxy proxy(broker.port());
  amqp_url = broker.url(name, {.port = proxy.port()});
  start();
  proxy.freeze();  // No confirm can come back, yet all of them are sent.
  const std::size_t before = proxy.bytes_from_clients();
  sql(kInsertEvents + "SELECT 'order', n, 'placed', to_jsonb(repeat('x', 1000)) FROM generate_series(1, 500) n");
  wait_until("all are sent", [&] { return proxy.bytes_from_clients() - before >= 500'000; });
  EXPECT_EQ(depth(), 0U);
  proxy.thaw();
  wait_until_confirmed();
  EXPECT_EQ(depth(), 500U);
}

class Volume : public PrivatePostgresTest {
 protected:
  // Relays one transaction into a queue that keeps only its last message.
  void expect_constant_memory(int rows) {
    init();
    broker.api("DELETE", "queues/" + name + "/" + kQueue);
    declare_queue(kQueue, "#", R"({"x-max-length": 1})");
    sql("ALTER TABLE outbox DROP CONSTRAINT outbox_pkey");  // only to insert sooner
    Process& relay = start();
    insert(rows);
    const std::uint64_t end = parse_lsn(wal_lsn());
    wait_until("the slot has moved", [&] { return confirmed_lsn() >= end; }, 8 * kPatience);
    EXPECT_LT(relay.peak_rss_bytes(), 40U << 20U);
    const Message last = take(1)[0];
    EXPECT_EQ(last.body, std::to_string(rows));
    EXPECT_EQ(last.seq(), rows - 1);
  }
};
FOR_EACH_PLUGIN(Volume);

class ConcurrentVolume : public Volume {};
FOR_ONE_PLUGIN(ConcurrentVolume);

TEST_P(ConcurrentVolume, HundredThousandRowsFromConcurrentWritersArriveOnceInCommitOrder) {
  init();
  sql("CREATE SEQUENCE numbers");
  sql("SELECT pg_create_logical_replication_slot('witness', 'test_decoding')");
  Process& relay = start();
  const auto write = [this] {
    Sql writer(postgres_url);
    for (int transaction = 0; transaction < 550; ++transaction) {
      writer("BEGIN;" + kInsertEvents +
             "SELECT 'order', n, 'placed', to_jsonb(nextval('numbers')) FROM generate_series(1, 50) n");
      writer(transaction % 11 == 0 ? "ROLLBACK" : "COMMIT");
    }
  };
  std::array<std::future<void>, 4> writers;
  for (auto& writer : writers) writer = std::async(std::launch::async, write);
  const Numbers received = numbers(take(100'000));
  for (auto& writer : writers) writer.get();
  EXPECT_TRUE(exits(0, relay.stop()));
  EXPECT_EQ(drain().size(), 0U);

  // PostgreSQL's own decoder is the witness of commit order.
  Numbers committed;
  for (const std::string& payload : sql("SELECT split_part(data, 'payload[jsonb]:''', 2) FROM "
                                        "pg_logical_slot_get_changes('witness', NULL, NULL) "
                                        "WHERE data LIKE 'table public.outbox: INSERT%'")) {
    committed.push_back(std::stoi(payload));
  }
  EXPECT_FALSE(std::ranges::is_sorted(committed)) << "the writers never overlapped";
  EXPECT_EQ(received, committed);
}

TEST_P(Volume, ALargeTransactionStreamsInConstantMemory) { expect_constant_memory(150'000); }

class SlowVolume : public Volume {};
FOR_EACH_PLUGIN(SlowVolume);

TEST_P(SlowVolume, AMillionRowTransactionStreamsInConstantMemory) { expect_constant_memory(1'000'000); }

}  // namespace
}  // namespace outbox::test
