// Setting up a stream, and reaching it.
#include "tests/support/authority.h"
#include "tests/support/broker_control.h"
#include "tests/support/checker.h"
#include "tests/support/cluster.h"
#include "tests/support/json.h"
#include "tests/support/monitor.h"
#include "tests/support/proxy.h"
#include "tests/support/stream_fixture.h"

namespace outbox::test {
namespace {

class StreamSetup : public StreamTest {
 protected:
  using StreamTest::StreamTest;

  testing::AssertionResult check_says(int status, const Strings& parts) {
    const Outcome outcome = command({"check"});
    return outcome.status == status ? mentions(outcome.out, parts) : testing::AssertionFailure() << outcome.out;
  }
  std::string argument(const std::string& stream_name, const std::string& key) {
    return json_at(broker.api("GET", "queues/" + name + "/" + stream_name), "/arguments/" + key);
  }
  void permit(const std::string& write, const std::string& read) {
    broker.api("PUT", "permissions/" + name + "/" + name,
               R"({"configure": "^$", "write": ")" + write + R"(", "read": ")" + read + R"("})");
  }
};

TEST_F(StreamSetup, InitCreatesItWithAStatedRetentionAndLeavesOneThatExists) {
  EXPECT_TRUE(exits(0, command({"init"}), {"created stream \"outbox\"", "7d", "20 GiB"}));
  EXPECT_EQ(argument("outbox", "x-max-age"), "604800s");
  EXPECT_EQ(argument("outbox", "x-max-length-bytes"), "21474836480");
  EXPECT_TRUE(exits(0, command({"init", "--stream-max-age", "1h"}), {"found stream", "left its retention"}));

  EXPECT_TRUE(exits(0,
                    command(shell_words("init --only stream --stream audit --stream-max-age 0 --stream-max-size 1GB")),
                    {"of any age"}));
  EXPECT_THROW(argument("audit", "x-max-age"), std::exception);
  EXPECT_EQ(argument("audit", "x-max-length-bytes"), "1073741824");

  broker.api("PUT", "queues/" + name + "/taken", R"({"durable": true})");
  EXPECT_TRUE(exits(2, command({"init", "--stream", "taken"}), {"taken", "no queue has"}));
}

TEST_F(StreamSetup, CheckNamesThePluginTheLoginTheStreamAndEachPermission) {
  init({"--only", "postgres"});
  EXPECT_TRUE(check_says(2, {"has no stream", "init --only stream"}));
  init();
  EXPECT_TRUE(check_says(0, {"the leader advertises", "may write to the stream and read it"}));

  const std::string login = create_write_only_user();
  destination = {"--stream-url", broker.stream_url(name, {.login = login})};
  EXPECT_TRUE(check_says(2, {"no read permission", "set_permissions"}));
  EXPECT_TRUE(exits(2, command({"run"}), {"no read permission"}));
  EXPECT_TRUE(exits(2, command({"init", "--stream", "a.b+c"}), {"no configure permission", R"(^a\.b\+c$)"}));
  permit("^$", "^outbox$");
  EXPECT_TRUE(check_says(2, {"no write permission"}));
  permit("^outbox$", "^outbox$");
  insert();
  EXPECT_EQ(numbers(stored_by(kDrain)), Numbers{1});

  const TempDir files;
  destination = {"--stream-url", broker.stream_url(name, {.login = name + ":wrong-secret"})};
  EXPECT_TRUE(check_says(2, {"refused user"}));
  EXPECT_TRUE(exits(0, command({"check", "--amqp-password-file", files.write("password", "user-secret\n")})));
  destination = {"--stream-url", broker.stream_url("elsewhere")};
  EXPECT_TRUE(check_says(2, {"vhost \"elsewhere\""}));
  Proxy closed{stream.port()};
  closed.refuse(true);
  for (const int port : {closed.port(), broker.port()}) {
    destination = stream.flags(port);
    EXPECT_TRUE(check_says(1, {"rabbitmq-plugins enable rabbitmq_stream"}));
  }
  destination = destination + stream.flags(stream.port());
  EXPECT_TRUE(check_says(0, {"warning  stream_login"}));
}

TEST_F(StreamSetup, RefusesSettingsThatDoNotGoWithIt) {
  for (const auto& [flags, cause] : std::map<std::string, std::string>{
           {"run --amqp " + amqp_url, "two destinations"},
           {"run --http-url http://127.0.0.1:" + std::to_string(stream.port()), "two destinations"},
           {"run --on-nack defer", "does not apply to --stream-url"},
           {"init --queue a=b", "does not apply to --stream-url"},
           {"run --http-batch 2", "is for an HTTP endpoint"},
           {"init --stream-max-age 1M", "minutes or months"},
           {"init --stream-max-size 20", "20 B, which is less than one segment"},
           {"init --stream-segment-size 5GB", "more than the broker allows"},
           {"init --stream rabbitmq-stream://user:hidden@127.0.0.1:1", "give the URL in --stream-url"},
           {"run --amqp-ca ca.pem", "rabbitmq-stream+tls://"},
           {"run --stream-url amqp://user:hidden@127.0.0.1:1", "does not start with rabbitmq-stream://"}}) {
    const Outcome outcome = command(shell_words(flags));
    EXPECT_TRUE(exits(2, outcome, {cause})) << flags;
    EXPECT_FALSE(mentions(outcome.err, {"hidden"}));
  }
  destination.clear();
  EXPECT_TRUE(exits(2, command({"run", "--stream", "a"}), {"add --stream-url"}));
  EXPECT_TRUE(exits(2, command({"init", "--only", "stream"}), {"needs --stream-url"}));
}

TEST_F(StreamSetup, RunWaitsForAStreamThatIsMissingOrDeleted) {
  init({"--only", "postgres"});
  const Monitor monitor;
  spawn(Strings{"run"} + monitor.flags()).wait_for_log("has no stream");
  for (int number = 1; number <= 2; ++number) {
    monitor.wait_for_readiness(503, "has no stream");
    insert();
    init({"--only", "stream"});
    EXPECT_EQ(numbers(StreamReader{*this}.take(1)), Numbers{number});
    wait_until_confirmed();
    broker.api("DELETE", "queues/" + name + "/outbox");
  }
}

TEST_F(StreamSetup, HeartbeatsKeepAnIdleConnectionAndFindADeadOne) {
  init();
  Proxy link{stream.port()};
  destination = stream.flags(link.port());
  Process& relay = start({"--heartbeat", "1s"});
  constexpr std::size_t kHeartbeatsOfFiveSeconds = 20UL * 8;
  const std::size_t before = link.bytes_from_clients();
  wait_until("the broker would have given up",
             [&] { return link.bytes_from_clients() > before + kHeartbeatsOfFiveSeconds; });
  EXPECT_EQ(link.connections(), 1);

  link.strand();
  relay.wait_for_log("no heartbeat");
  insert();
  EXPECT_EQ(numbers(stream.take(1)), Numbers{1});
}

class SlowStreamBroker : public StreamSetup {
 protected:
  SlowStreamBroker() : StreamSetup({.broker = Tenancy::kPrivate}) {}
};

TEST_F(SlowStreamBroker, IsVerifiedOverTlsAndTakesAClientCertificate) {
  const Authority authority;
  const Identity server = authority.issue("broker", "IP:127.0.0.1");
  const Identity client = authority.issue("admin");
  const int port =
      BrokerControl{broker}.listen_for_streams_with_tls(server.certificate, server.key, authority.certificate());
  BrokerControl{broker}.set("rabbitmq_stream", "advertised_tls_host", R"("tls.localhost")");
  const Strings trust = {"--amqp-ca", authority.certificate()};
  const Strings identity = {"--amqp-cert", client.certificate, "--amqp-key", client.key};
  const Strings url = {"--stream-url", broker.stream_url(name, {.port = port}).insert(15, "+tls")};

  destination = url + identity;
  EXPECT_TRUE(exits(2, command({"init", "--only", "stream"}), {"certificate is not trusted"}));
  destination = url + trust;
  EXPECT_TRUE(exits(2, command({"init", "--only", "stream"})));
  destination = url + trust + identity;
  init();
  save_slot();
  insert(3000);
  EXPECT_EQ(numbers(stored_by(kDrain)), range(1, 3000));
  rewind_slot();
  EXPECT_EQ(stored_by(kDrain), Messages{});
}

TEST_F(SlowStreamBroker, SaysWhyEventsWaitInADiskAlarm) {
  init();
  const Monitor monitor;
  start(monitor.flags() + Strings{"--confirm-timeout", "1s"});
  const BrokerControl control{broker};
  control.run({"set_disk_free_limit", "1000000GB"});
  Checker checker(*this, {.recipient = &stream});
  checker.witness_fault("the relay says why",
                        [&] { return static_cast<bool>(mentions(monitor.get("/readyz").body, {"disk alarm"})); });
  control.run({"set_disk_free_limit", "1MB"});
  EXPECT_EQ(checker.finish().failures(), "");
}

class SlowStreamCluster : public SlowStreamBroker {
 protected:
  void SetUp() override { init(); }  // through the first node, which therefore leads

  Cluster cluster{*this, 3};
};

TEST_F(SlowStreamCluster, TheLeaderIsFoundAtItsAdvertisedAddressAndFollowed) {
  BrokerControl{broker}.save_topology();
  destination = stream.flags(cluster.node(1).stream_port());
  EXPECT_TRUE(check_says(0, {"on 3 of the broker's nodes", "a replica advertises"}));
  Process& relay = start();
  EXPECT_EQ(relay.count_logged(std::to_string(stream.port()) + "/" + name + ", the leader"), 1);
  Checker checker(*this, {.recipient = &stream});
  checker.wait_for_commits(100);
  broker.kill();
  checker.witness_fault("another node leads", [&] { return relay.count_logged("the leader of stream") > 1; });
  checker.wait_for_commits(100);
  wait_until_confirmed();
  broker.start();
  EXPECT_EQ(checker.finish().failures(), "");
}

TEST_F(SlowStreamCluster, TheLeaderIsFoundBehindALoadBalancerIfTheNodesCanBeToldApart) {
  Proxy nowhere{stream.port()};
  nowhere.refuse(true);
  const auto advertise = [&](std::size_t node, const std::string& host) {
    BrokerControl{cluster.node(node)}.advertise_for_streams(host, nowhere.port());
  };
  advertise(0, "127.0.0.1");
  destination = stream.flags(cluster.node(1).stream_port());
  EXPECT_TRUE(check_says(1, {"no --stream-url leads to", "stream.advertised_host"}));

  const Proxy balancer{std::vector{cluster.node(1).stream_port(), cluster.node(2).stream_port(), stream.port()}};
  destination = stream.flags(balancer.port());
  insert(3);
  EXPECT_EQ(numbers(stored_by(kDrain)), range(1, 3));
  EXPECT_EQ(balancer.connections(), 3);

  advertise(1, "127.0.0.1");
  EXPECT_TRUE(check_says(2, {"several nodes", "its own stream.advertised_host"}));
}

// Before 4.1.4, Metadata has each node's advertised_host, and Open its advertised_tls_host.
TEST_F(SlowStreamCluster, TheLeaderIsFoundOverTlsWhereNodesHaveAnotherNameForThat) {
  const Authority authority;
  const Identity server = authority.issue("broker", "IP:127.0.0.1");
  const Identity client = authority.issue("admin");
  Numbers ports;
  destination = {"--amqp-ca", authority.certificate(), "--amqp-cert", client.certificate, "--amqp-key", client.key};
  for (const std::size_t node : {2U, 1U, 0U}) {
    const BrokerControl control{cluster.node(node)};
    ports.push_back(control.listen_for_streams_with_tls(server.certificate, server.key, authority.certificate()));
    control.set("rabbitmq_stream", "advertised_host", "\"127.0.0." + std::to_string(node + 1) + "\"");
    control.set("rabbitmq_stream", "advertised_tls_host", "\"127.0.1." + std::to_string(node + 1) + "\"");
    destination =
        destination + Strings{"--stream-url", broker.stream_url(name, {.port = ports.back()}).insert(15, "+tls")};
  }
  const std::string leader = std::to_string(ports.back()) + "/" + name + ", the leader";
  insert();
  EXPECT_TRUE(exits(0, command(kDrain), {leader})) << "by its port";

  for (const std::size_t node : {1U, 2U})
    BrokerControl{cluster.node(node)}.set("rabbitmq_stream", "advertised_tls_port", std::to_string(ports.back()));
  insert();
  EXPECT_TRUE(exits(0, command(kDrain), {leader})) << "by its IP address";
  EXPECT_EQ(numbers(stream.take_all()), range(1, 2));

  if (broker.version() > std::pair{4, 0}) return;
  BrokerControl{broker}.set("rabbitmq_stream", "advertised_host", R"("127.0.0.4")");
  EXPECT_TRUE(check_says(1, {"before RabbitMQ 4.1.4", "the same stream.advertised_host"}));
}

TEST_F(SlowStreamCluster, ANodeWithoutACopyIsNotTakenForTheLeaderWhoseAddressItAdvertises) {
  for (const std::size_t node : {1U, 2U})
    BrokerControl{cluster.node(node)}.advertise_for_streams("127.0.0.1", stream.port());
  BrokerControl{broker}.advertise_for_streams("127.0.0.1", stream.port());
  broker.api("PUT", "queues/" + name + "/lone",
             R"({"durable": true, "arguments": {"x-queue-type": "stream", "x-initial-cluster-size": 1}})");
  destination = stream.flags(cluster.node(1).stream_port());
  insert();

  EXPECT_TRUE(exits(0, command(kDrain + Strings{"--stream", "lone"}),
                    {std::to_string(stream.port()) + "/" + name + ", the leader"}));
}

}  // namespace
}  // namespace outbox::test
