// The queues that `init --queue` declares.
#include "tests/support/fixture.h"
#include "tests/support/json.h"

namespace outbox::test {
namespace {

constexpr int kDeliveries = 11;  // the first, and 10 more

class DeadLetters : public SandboxTest {
 protected:
  void SetUp() override { init({"--queue", "billing=order.placed", "--queue", "audit=order.#"}); }

  // Receives the queue's next message, rejects it, and returns its id.
  std::string reject(const std::string& queue, bool requeue) {
    const std::string mode = requeue ? "reject_requeue_true" : "reject_requeue_false";
    std::string reply;
    wait_until(queue + " has a message", [&] {
      reply = broker.api("POST", "queues/" + name + "/" + queue + "/get",
                         R"({"count": 1, "encoding": "auto", "ackmode": ")" + mode + R"("})");
      return reply != "[]";
    });
    return json_at(reply, "/0/properties/message_id");
  }
  static std::string cause_of_death(const Message& message) {
    return json_at(message.headers.at("x-death").text, "/0/reason");
  }
};

TEST_F(DeadLetters, AMessageThatKeepsFailingLeavesOnlyItsOwnQueue) {
  insert();
  insert(1, "shipped");
  const Message original = drain().at(0);
  for (int delivery = 0; delivery < kDeliveries; ++delivery) {
    ASSERT_EQ(depth("billing.dead"), 0U) << "after " << delivery;
    ASSERT_EQ(reject("billing", true), original.id());
  }
  const Message dead = take(1, "billing.dead").at(0);
  EXPECT_EQ(cause_of_death(dead), "delivery_limit");
  EXPECT_EQ(dead.properties, original.properties);
  EXPECT_EQ(dead.body, original.body);
  EXPECT_EQ(dead.lsn(), original.lsn());
  EXPECT_EQ(depth("billing"), 0U);
  EXPECT_EQ(numbers(take(2, "audit")), range(1, 2));
  EXPECT_EQ(depth("audit.dead"), 0U);
}

TEST_F(DeadLetters, ARejectedMessageGoesAtOnceAndCanBeSentAgainToOneConsumer) {
  insert(2);
  drain();
  const std::string id = reject("billing", false);
  // Looking at a dead letter must not use it up.
  for (int look = 0; look < 25; ++look) ASSERT_EQ(reject("billing.dead", true), id);
  EXPECT_EQ(cause_of_death(take(1, "billing.dead").at(0)), "rejected");

  EXPECT_EQ(deliver({"backfill", "--where", "id = '" + id + "'", "--exchange", "", "--routing-key", "billing"}),
            Messages{});
  const Messages waiting = take(2, "billing");
  EXPECT_EQ(numbers(waiting), (Numbers{2, 1}));
  EXPECT_EQ(waiting.back().id(), id);
}

}  // namespace
}  // namespace outbox::test
