// Real frameworks consume an event, with the settings and the `init` commands of docs/recipes.md.
#include <optional>

#include "tests/clients/recipe.h"
#include "tests/support/json.h"

namespace outbox::test {
namespace {

const Strings kNestJs = {"node", client("nestjs/consumer.js")};
const Strings kWatermill = {client("watermill/consumer")};
const Strings kFastStream = python("faststream_consumer.py");
const Strings kInitQueue = {"init", "--queue", "orders=order.#"};
const std::string kHandled = kEventId + " 1999";

// The arguments of the page's one-line command that contains `text`.
Strings documented_arguments(const std::string& text) { return shell_words(after_last("outbox-relay ", recipe(text))); }

class Consumers : public SandboxTest {
 protected:
  void launch(const Strings& program, const Strings& flags = {}) {
    consumer_.emplace(program + Strings{amqp_url} + flags);
  }

  void wait_until_declared(const std::string& queue) {
    wait_until("the consumer has declared its queue", [&] {
      if (!consumer_->running()) throw std::runtime_error("the consumer has ended");
      return mentions(broker.api("GET", "queues/" + name + "?columns=name"), {json_string(queue)});
    });
  }

  // Relays an order. Returns what the consumer says of it.
  std::string consume_order(const Strings& settings = {}) {
    sql("INSERT INTO outbox (id, aggregate_type, aggregate_id, event_type, payload, headers) VALUES ('" + kEventId +
        "', 'order', '42', 'placed', '" + kOrder + R"(', '{"attempt": 1, "gift": true}'))");
    EXPECT_TRUE(exits(0, command(Strings{"run", "--drain"} + settings)));
    wait_until("the consumer has handled the order", [&] {
      const std::string out = consumer_->out();
      return (mentions(out, {"handled "}) && out.ends_with('\n')) || !consumer_->running();
    });
    return after_last("handled ", consumer_->out());
  }

  // What a consumer prints when it declares a queue that `init --queue` made.
  std::string complaint_of(const Strings& program) {
    EXPECT_TRUE(exits(0, command(kInitQueue)));
    launch(program);
    const auto output = [&] { return consumer_->out() + consumer_->err(); };
    wait_until("the consumer complains", [&] { return mentions(output(), {"inequivalent"}) || !consumer_->running(); });
    return output();
  }

  void TearDown() override {
    if (HasFailure() && consumer_) std::cerr << consumer_->report();
    SandboxTest::TearDown();
  }

 private:
  std::optional<Process> consumer_;
};

TEST_F(Consumers, SpringAmqp) {
  ASSERT_TRUE(exits(0, command(documented_arguments("# Spring AMQP"))));
  launch({"java", "-jar", client("spring/target/consumer.jar")});
  EXPECT_EQ(consume_order(), kHandled);
}

TEST_F(Consumers, NestJs) {
  launch(kNestJs);
  wait_until_declared("orders");
  ASSERT_TRUE(exits(0, command(documented_arguments("once NestJS"))));
  EXPECT_EQ(consume_order(recipe_settings("NestJS")), kHandled);
}

TEST_F(Consumers, Watermill) {
  launch(kWatermill);
  wait_until_declared("orders");
  ASSERT_TRUE(exits(0, command(documented_arguments("once Watermill"))));
  EXPECT_EQ(consume_order(recipe_settings("Watermill")), kHandled);
}

TEST_F(Consumers, FastStream) {
  launch(kFastStream);
  wait_until_declared("orders");
  ASSERT_TRUE(exits(0, command(documented_arguments("once FastStream"))));
  EXPECT_EQ(consume_order(), kHandled);
}

TEST_F(Consumers, Celery) {
  launch(python("celery_consumer.py"));
  wait_until_declared("celery");
  ASSERT_TRUE(exits(0, command(documented_arguments("once Celery"))));
  EXPECT_EQ(consume_order(recipe_settings("Celery")), kHandled);
}

TEST_F(Consumers, CloudEventsInStructuredMode) {
  ASSERT_TRUE(exits(0, command(kInitQueue)));
  launch(python("cloudevents_consumer.py"));
  EXPECT_EQ(consume_order(recipe_settings("CloudEvents, structured")), kHandled + " order.placed /shop/order");
}

TEST_F(Consumers, CloudEventsInBinaryMode) {
  ASSERT_TRUE(exits(0, command(kInitQueue)));
  launch(python("cloudevents_consumer.py"));
  EXPECT_EQ(consume_order(recipe_settings("CloudEvents, binary")), kHandled + " order.placed /shop/order");
}

TEST_F(Consumers, NestJsCannotDeclareAQueueOfInit) {
  EXPECT_TRUE(mentions(complaint_of(kNestJs), {"PRECONDITION_FAILED"}));
}

TEST_F(Consumers, WatermillCannotDeclareAQueueOfInit) {
  EXPECT_TRUE(mentions(complaint_of(kWatermill), {"PRECONDITION_FAILED"}));
}

TEST_F(Consumers, FastStreamCannotDeclareAQueueOfInit) {
  EXPECT_TRUE(mentions(complaint_of(kFastStream), {"PRECONDITION_FAILED"}));
}

TEST_F(Consumers, NestJsReadsAQueueOfInitIfItDoesNotDeclareIt) {
  ASSERT_TRUE(exits(0, command(kInitQueue)));
  launch(kNestJs, {"--no-declare"});
  EXPECT_EQ(consume_order(recipe_settings("NestJS")), kHandled);
}

TEST_F(Consumers, FastStreamReadsAQueueOfInitIfItDoesNotDeclareIt) {
  ASSERT_TRUE(exits(0, command(kInitQueue)));
  launch(kFastStream, {"--no-declare"});
  EXPECT_EQ(consume_order(), kHandled);
}

TEST_F(Consumers, TheQueuesOfInitHaveTheListedArguments) {
  ASSERT_TRUE(exits(0, command(kInitQueue)));
  const auto arguments = [&](const std::string& queue) {
    return json_at(broker.api("GET", "queues/" + name + "/" + queue), "/arguments");
  };
  EXPECT_EQ(arguments("orders"), json_at(recipe("x-overflow"), ""));
  EXPECT_EQ(arguments("orders.dead"), json_at(recipe(R"({"x-queue-type")"), ""));
}

}  // namespace
}  // namespace outbox::test
