#include "tests/support/fixture.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

class PostgresOutage : public PrivatePostgresTest {};
FOR_ONE_PLUGIN(PostgresOutage);

TEST_P(PostgresOutage, RunWaitsAtStartAndThroughRestarts) {
  init();
  insert();
  postgres.stop();
  Process& relay = spawn({"run"});
  EXPECT_TRUE(exits(1, command({"status", "--timeout", "500ms"})));
  postgres.start();
  wait_until_confirmed();
  postgres.stop();
  postgres.start();
  insert();
  wait_until_confirmed();
  postgres.kill();
  postgres.start();
  insert();
  wait_until_confirmed();
  EXPECT_EQ(first_deliveries(take_all()), range(1, 3));
  EXPECT_GE(relay.count_logged("streaming from slot"), 3U);
}

class BrokerOutage : public PrivateBrokerTest {};
FOR_ONE_PLUGIN(BrokerOutage);

TEST_P(BrokerOutage, RunWaitsThroughARestart) {
  init();
  Process& relay = start();
  insert(100);
  wait_until_confirmed();
  broker.stop();
  insert(100);
  broker.start();
  wait_until_confirmed();
  EXPECT_EQ(numbers(take_all()), range(1, 200));
  EXPECT_GE(relay.count_logged("connected to RabbitMQ"), 2U);
}

class Reconnect : public RelayTest {
 protected:
  void SetUp() override {
    postgres_url = postgres.url(name, {.port = to_postgres_.port()});
    amqp_url = broker.url(name, {.port = to_broker_.port()});
    init();
  }

  Proxy to_postgres_{postgres.port()};
  Proxy to_broker_{broker.port()};
};
FOR_ONE_PLUGIN(Reconnect);

TEST_P(Reconnect, AConnectionLimitIsWaitedOutAlsoAtTheStart) {
  const std::string limit = "vhost-limits/" + name + "/max-connections";
  insert();
  broker.api("PUT", limit, R"({"value": 0})");
  spawn({"run"}).wait_for_log("takes no more connections");
  broker.api("DELETE", limit);
  EXPECT_EQ(numbers(take(1)), Numbers{1});
}

TEST_P(Reconnect, BacksOffWhileEitherServerIsAway) {
  for (Proxy* proxy : {&to_postgres_, &to_broker_}) {
    insert();
    proxy->refuse(true);
    const std::size_t before = proxy->connections();
    Process& relay = spawn({"run"});
    wait_until("it has tried", [&] { return proxy->connections() > before; });
    // The clock is read before the attempts are counted, so a busy machine can only lengthen this.
    const auto began = Clock::now();
    const std::size_t tried = proxy->connections();
    wait_until("it has tried again", [&] { return proxy->connections() >= tried + 4; });
    EXPECT_GT(Clock::now() - began, 100ms);
    proxy->refuse(false);
    wait_until_confirmed();
    EXPECT_TRUE(exits(0, relay.stop()));
  }
  EXPECT_EQ(numbers(take_all()), range(1, 2));
}

TEST_P(Reconnect, DrainGivesUpWhileEitherServerIsAway) {
  insert();
  for (Proxy* proxy : {&to_postgres_, &to_broker_}) {
    proxy->refuse(true);
    EXPECT_TRUE(exits(1, command({"run", "--drain", "--timeout", "500ms"})));
    proxy->refuse(false);
  }
  EXPECT_EQ(numbers(drain()), Numbers{1});
}

TEST_P(Reconnect, ResendsInOrderWhatACutConnectionLost) {
  start();
  int inserted = 0;
  for (Proxy* proxy : {&to_broker_, &to_postgres_}) {
    to_broker_.freeze();
    const std::size_t before = to_broker_.bytes_from_clients();
    const std::size_t connections = proxy->connections();
    insert(100);
    wait_until("messages are in flight", [&] { return to_broker_.bytes_from_clients() > before + 1000; });
    proxy->cut();
    to_broker_.thaw();
    wait_until_confirmed();
    EXPECT_GT(proxy->connections(), connections);
    EXPECT_EQ(first_deliveries(take_all()), range(inserted + 1, inserted + 100));
    inserted += 100;
  }
}

}  // namespace
}  // namespace outbox::test
