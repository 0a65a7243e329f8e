// The bucket of a message, and the queues that `init --partitioned-queue` declares.
#include "tests/support/fixture.h"
#include "tests/support/hashed_keys.h"
#include "tests/support/json.h"
#include "tests/support/manual.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

const Strings kBillingGroup = {"--partitioned-queue", "billing=order.#"};

Strings buckets_of(const Messages& messages) {
  Strings buckets;
  for (const Message& message : messages) {
    EXPECT_EQ(message.headers.at("outbox_bucket").kind, 'S');
    buckets.push_back(message.headers.at("outbox_bucket").text);
  }
  return buckets;
}

class Buckets : public RelayTest {
 protected:
  void SetUp() override { init(); }
};
FOR_EACH_PLUGIN(Buckets);

TEST_P(Buckets, AreTheAggregatesHashHoweverAnEventIsSent) {
  const Strings expected = {"6", "14", "13", "1", "9", "10", "2", "8"};
  sql(insert_hashed_keys());
  EXPECT_EQ(buckets_of(drain()), expected);
  for (const char* format : {"raw", "cloudevents", "cloudevents-binary"})
    EXPECT_EQ(buckets_of(deliver({"replay", "--from-lsn", "earliest", "--format", format})), expected) << format;
  EXPECT_EQ(buckets_of(deliver({"backfill", "--all", "--order-by", "payload", "--text-headers"})), expected);

  sql(insert_hashed_keys());
  EXPECT_EQ(drain({"--exchange", "amq.direct", "--on-unroutable", "park"}), Messages{});
  EXPECT_EQ(buckets_of(deliver({"parked", "retry", "--all"})), expected);
}

TEST_P(Buckets, FollowTheOrderingKeyOrElseTheIdAndNeverTheRow) {
  sql("ALTER TABLE outbox ALTER aggregate_id DROP NOT NULL");
  insert_event(*this, 1, {{"id", "'0b6f3c1e-5a7d-4e29-8c44-91d2f07ab35e'"}, {"aggregate_id", "42"}});
  const auto bucket_with = [&](const std::string& key) {
    return buckets_of(deliver({"backfill", "--all", "--ordering-key", key})).at(0);
  };
  EXPECT_EQ(bucket_with("{aggregate_type}/{aggregate_id}"), "9");
  EXPECT_EQ(bucket_with("{headers.tenant?}"), "2");
  EXPECT_EQ(bucket_with(""), "2");
  sql("UPDATE outbox SET aggregate_id = NULL");
  EXPECT_EQ(buckets_of(deliver({"backfill", "--all"})), Strings{"2"});

  const std::string forged = insert_event(*this, 2, {{"headers", R"('{"outbox_bucket": "3"}')"}});
  EXPECT_EQ(numbers(drain()), Numbers{1});
  EXPECT_EQ(parked(*this), Strings{forged});
  EXPECT_TRUE(exits(2, command({"run", "--header", "outbox_bucket=3"}), {"reserved"}));
}

class PartitionedQueues : public SandboxTest {
 protected:
  void expect_hashed_keys_in(const std::string& group, std::uint32_t count) const {
    for (std::uint32_t index = 0; index < count; ++index) {
      Numbers expected;
      for (std::uint32_t bucket = index; bucket < 16; bucket += count)
        std::ranges::copy(hashed_into(bucket, 16), std::back_inserter(expected));
      std::ranges::sort(expected);
      const std::string queue = group + "." + std::to_string(index);
      EXPECT_EQ(numbers(take(expected.size(), queue)), expected) << queue;
      EXPECT_EQ(depth(queue), 0) << queue;
    }
  }
  void remove(const std::string& kind, const std::string& object) {
    broker.api("DELETE", kind + "/" + name + "/" + object);
  }
  std::string queue_names() const { return broker.api("GET", "queues/" + name + "?columns=name"); }
  void unbind_partition(const std::string& queue) {
    const std::string path = "bindings/" + name + "/e/billing.partitions/q/" + queue;
    while (broker.api("GET", path) != "[]")
      broker.api("DELETE", path + "/" + json_at(broker.api("GET", path), "/0/properties_key"));
  }
};

TEST_F(PartitionedQueues, AFileListsSeveralEachWithItsOwnNumber) {
  const TempDir files;
  const Strings config = {"--config", files.write("relay.toml", documented_block("partitions.md", "[partitions]"))};
  init(config);
  sql(insert_hashed_keys());
  ASSERT_EQ(drain(config).size(), kHashedKeys.size());

  expect_hashed_keys_in("billing", 8);
  expect_hashed_keys_in("shipping", 3);
  expect_hashed_keys_in("audit", 4);
  const std::string queue = broker.api("GET", "queues/" + name + "/shipping.2");
  EXPECT_EQ(json_at(queue, "/type"), "quorum");
  EXPECT_EQ(json_at(queue, "/arguments/x-single-active-consumer"), "true");
  EXPECT_TRUE(exits_without(0, command(Strings{"init"} + config), {"created "}));
  EXPECT_TRUE(exits(0, command(Strings{"check"} + config), {R"("billing" has its 8 partitions)"}));
}

TEST_F(PartitionedQueues, InitRefusesAnotherNumberWhileAnyPartitionIsLeft) {
  init(kBillingGroup + Strings{"--partitions", "5"});
  const auto declare = [&](const std::string& count) {
    return command(Strings{"init", "--partitioned-queue", "other=#", "--partitions", count} + kBillingGroup);
  };
  for (const char* count : {"1", "4", "16"}) EXPECT_TRUE(exits(2, declare(count), {"has 5 partitions"}));
  for (const char* queue : {"billing.0", "billing.1", "billing.2", "billing.4"}) remove("queues", queue);
  remove("exchanges", "billing.partitions");
  EXPECT_TRUE(exits(2, declare("2"), {"has 5 partitions"}));
  EXPECT_FALSE(mentions(queue_names(), {"other"}));

  init(kBillingGroup);
  sql(insert_hashed_keys());
  drain();
  expect_hashed_keys_in("billing", 5);
}

TEST_F(PartitionedQueues, WhatCannotKeepTheOrderIsRefused) {
  init();
  declare_queue("taken.1", "none", R"({"x-queue-type": "quorum"})");
  for (const auto& [flags, cause] : std::map<std::string, std::string>{
           {"--partitioned-queue a=# --partitions 0", "from 1 to 16"},
           {"--partitioned-queue a=# --partitions 17", "from 1 to 16"},
           {"--partitioned-queue a=# --partitions 2 --partitioned-queue b=# --partitions 3", "both 2 and 3"},
           {"--partitioned-queue a=# --partitions b=2", R"(names "b")"},
           {"--queue a=# --partitions 2", "needs --partitioned-queue"},
           {"--partitioned-queue a", "NAME=PATTERN"},
           {"--partitioned-queue " + std::string(245, 'a') + "=#", "1 to 244 bytes"},
           {"--partitioned-queue a=# --exchange ''", "the default exchange"},
           {"--partitioned-queue a=# --exchange {aggregate_type}", "is a template"},
           {"--partitioned-queue a=# --queue a.0=#", "is one partition"},
           {"--partitioned-queue taken=#", "inequivalent"}})
    EXPECT_TRUE(exits(2, command(shell_words("init --only amqp " + flags)), {cause})) << flags;
}

TEST_F(PartitionedQueues, AnEventWhosePartitionIsGoneWaitsWithItsKeyAlthoughAnotherQueueTookIt) {
  init(kBillingGroup);
  unbind_partition("billing.2");  // aggregate 1
  remove("queues", "billing.1");  // aggregate 42
  for (int body = 1; body <= 6; ++body) insert_for(*this, body % 2 == 1 ? 1 : 42, body);
  insert_event(*this, 7, {{"aggregate_id", "'Zoë€'"}});

  EXPECT_EQ(first_deliveries(drain()), (Numbers{1, 2, 7}));
  EXPECT_EQ(numbers(take(1, "billing.0")), Numbers{7});
  EXPECT_EQ(deferred(*this).size(), 6);
  EXPECT_TRUE(exits(0, command({"check"}), {"6 events are deferred"}));
  EXPECT_TRUE(exits(0, command({"parked", "list", "--deferred"}), {"partitioned queue"}));
  const Outcome check = command(Strings{"check"} + kBillingGroup);
  EXPECT_EQ(check.status, 2);
  EXPECT_TRUE(mentions(check.out, {R"(lacks queue "billing.1")", "billing.unrouted"}));

  start();
  init(kBillingGroup);
  insert_for(*this, 1, 8);
  EXPECT_EQ(numbers(take(4, "billing.2")), (Numbers{1, 3, 5, 8}));
  EXPECT_EQ(numbers(take(3, "billing.1")), (Numbers{2, 4, 6}));
}

// As when the node that has the classic queue is down.
TEST_F(PartitionedQueues, WithoutTheRefuserItIsKeptInTheBroker) {
  init(kBillingGroup);
  unbind_partition("billing.2");
  remove("queues", "billing.refuser");
  insert();
  ASSERT_EQ(drain().size(), 1);
  EXPECT_TRUE(mentions(command(Strings{"check"} + kBillingGroup).out, {"has 1 copies"}));

  init(kBillingGroup);
  EXPECT_EQ(deliver({"backfill", "--where", "id = '" + take(1, "billing.unrouted").at(0).id() + "'", "--to-queue",
                     "billing=#"}),
            Messages{});
  EXPECT_EQ(numbers(take(1, "billing.2")), Numbers{1});
}

TEST_F(PartitionedQueues, ToQueueReachesEachEventsOwnPartitionAndNoOtherQueue) {
  init(kBillingGroup + Strings{"--partitions", "3"});
  sql(insert_hashed_keys());
  drain();
  expect_hashed_keys_in("billing", 3);
  const Strings replay = {"replay", "--from-lsn", "earliest", "--to-queue"};

  EXPECT_EQ(deliver(replay + Strings{"billing=order.*"}), Messages{});
  expect_hashed_keys_in("billing", 3);
  EXPECT_TRUE(exits(2, command(replay + Strings{"billing.1=#"}), {"is one partition"}));
  EXPECT_TRUE(exits(2, command({"init", "--bind", "billing.1=#"}), {"is one partition"}));

  amqp_url = broker.url(name, {.login = create_write_only_user()});
  EXPECT_EQ(deliver({"backfill", "--all", "--order-by", "payload", "--to-queue", "billing=#"}), Messages{});
  expect_hashed_keys_in("billing", 3);
  EXPECT_TRUE(exits(0, command(Strings{"check"} + kBillingGroup), {"has its 3 partitions"}));
  broker.api("PUT", "permissions/" + name + "/" + name,
             R"({"configure": "^$", "write": "^amq.default$", "read": "^$"})");
  EXPECT_TRUE(exits(2, command(replay + Strings{"billing.1=#"}), {"is one partition"}));
  EXPECT_TRUE(mentions(command(replay + Strings{"billing=#", "--timeout", "1s"}).err, {"billing.partitions"}));

  amqp_url = broker.url(name);
  declare_queue("billing", "none");
  EXPECT_TRUE(exits(2, command(replay + Strings{"billing=#"}), {"both a queue and a partitioned queue"}));
}

}  // namespace
}  // namespace outbox::test
