// RabbitMQ's own client of the stream protocol reads what the relay has stored.
#include <csignal>

#include "tests/clients/recipe.h"
#include "tests/support/json.h"
#include "tests/support/parking.h"
#include "tests/support/stream_fixture.h"

namespace outbox::test {
namespace {

class StreamReaders : public StreamTest {
 protected:
  Strings read(int count, const Strings& flags = {}) {
    const Strings reader = {client("stream/reader"), broker.stream_url(name), StreamReader::kStream};
    const Outcome outcome = Process(reader + Strings{std::to_string(count)} + flags).wait();
    EXPECT_TRUE(exits(0, outcome));
    return lines(outcome.out);
  }
};

TEST_F(StreamReaders, TheGoClientDecodesEveryPart) {
  init();
  insert_event(*this, 1,
               {{"id", "'" + kEventId + "'"},
                {"payload", "'" + kOrder + "'"},
                {"headers", R"(jsonb_build_object('text', 'Zoë', 'long', repeat('x', 300), 'yes', true, 'none', null,
                                                  'number', -7, 'real', 0.25, 'list', '[1]'::jsonb))"},
                {"created_at", "'2026-01-31T08:15:59.123Z'"}});
  ASSERT_TRUE(exits(0, command(kDrain)));

  const std::string message = read(1).at(0);

  for (const auto& [pointer, value] : std::map<std::string, std::string>{{"/id", kEventId},
                                                                         {"/type", "placed"},
                                                                         {"/routing_key", "order.placed"},
                                                                         {"/content_type", "application/json"},
                                                                         {"/time", "2026-01-31T08:15:59.123Z"},
                                                                         {"/body", kOrder},
                                                                         {"/headers/text", "Zoë"},
                                                                         {"/headers/long", std::string(300, 'x')},
                                                                         {"/headers/yes", "true"},
                                                                         {"/headers/none", "null"},
                                                                         {"/headers/number", "-7"},
                                                                         {"/headers/real", "0.25"},
                                                                         {"/headers/list", "[1]"},
                                                                         {"/headers/outbox_seq", "0"}})
    EXPECT_EQ(json_at(message, pointer), value);
}

TEST_F(StreamReaders, TheGoClientFindsEachEventOnceAfterKills) {
  init();
  for (int kill = 0; kill < 5; ++kill) {
    Process& relay = start({"--max-in-flight", "100"});
    insert(2000);
    sql.wait_until(walsender_query("sent_lsn >= '" + wal_lsn() + "'"));
    relay.signal(SIGKILL);
    relay.wait();
  }
  insert();
  ASSERT_TRUE(exits(0, command(kDrain)));

  Numbers bodies;
  for (const std::string& message : read(10'001)) bodies.push_back(std::stoi(json_at(message, "/body")));
  EXPECT_EQ(bodies, range(1, 10'001));
}

TEST_F(StreamReaders, TheGoClientReadsASuperStreamAndWouldChooseTheSamePartitions) {
  init(stream.partitioning(7));
  sql(kInsertEvents + "SELECT 'order', repeat('é', n % 5) || n, 'placed', to_jsonb(n) FROM generate_series(1, 500) n");
  ASSERT_TRUE(exits(0, command(kDrain)));

  std::map<std::string, Numbers> partitions;
  for (const std::string& message : read(500, {"--super"})) {
    EXPECT_EQ(json_at(message, "/partition"), json_at(message, "/chosen"));
    partitions[json_at(message, "/partition")].push_back(std::stoi(json_at(message, "/body")));
  }
  EXPECT_EQ(partitions.size(), 7);
  for (const auto& [partition, bodies] : partitions) EXPECT_TRUE(std::ranges::is_sorted(bodies)) << partition;
}

}  // namespace
}  // namespace outbox::test
