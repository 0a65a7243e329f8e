// Real frameworks consume a partitioned queue, as the recipes of docs/recipes.md say.
#include <csignal>
#include <set>

#include "tests/clients/recipe.h"
#include "tests/support/broker_control.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

class PartitionedConsumers : public SandboxTest {
 protected:
  static constexpr int kOrders = 20;
  static constexpr int kSteps = 6;

  // Every third step fails once. The second of order 1 is slow, and its instance is told to stop in the middle of it.
  void expect_order_from(const Strings& program) {
    ASSERT_TRUE(
        exits(0, command(shell_words("init --queue orders=none --partitioned-queue billing=# --partitions 2"))));
    Process first(program);
    wait_for_subscriptions(2);
    const Process second(program);
    wait_for_subscriptions(4);
    sql(kInsertEvents +
        "SELECT 'order', id, 'changed', jsonb_build_object('number', step, 'failsOnce', step % 3 = 0, 'milliseconds', "
        "CASE WHEN (id, step) = (1, 2) THEN 2000 ELSE 1 END) FROM generate_series(1, " +
        std::to_string(kOrders) + ") id, generate_series(1, " + std::to_string(kSteps) + ") step ORDER BY id, step");
    ASSERT_TRUE(exits(0, command({"run", "--drain"})));

    wait_until("the slow step has begun", [&] { return static_cast<bool>(mentions(first.out(), {"began 1 2\n"})); });
    first.signal(SIGTERM);
    wait_until("every step is handled", [&] {
      const Strings all = lines(read_file(journal));
      return std::set(all.begin(), all.end()).size() == std::size_t{kOrders} * kSteps;
    });

    std::map<std::string, Numbers> steps;
    for (std::set<std::string> seen; const std::string& line : lines(read_file(journal))) {
      const Strings words = shell_words(line);
      if (seen.insert(line).second) steps[words.at(0)].push_back(std::stoi(words.at(1)));
    }
    for (const auto& [order, handled] : steps) EXPECT_EQ(handled, range(1, kSteps)) << "order " << order;
    EXPECT_TRUE(mentions(second.out(), {"began 1 6"}));
  }

  TempDir files;
  std::string journal = files.write("journal", "");

 private:
  void wait_for_subscriptions(int count) const {
    wait_until("the instance has subscribed", [&] {
      const Strings queues = lines(BrokerControl{broker}.run({"list_consumers", "--vhost", name, "queue_name"}));
      return std::ranges::count_if(queues, [](const auto& queue) { return queue.starts_with("billing."); }) == count;
    });
  }
};

TEST_F(PartitionedConsumers, SpringAmqp) {
  Strings program = {"java", "-jar", client("spring/target/consumer.jar"), amqp_url, "--journal=" + journal};
  for (const std::string& property : lines(recipe("force-stop"))) program.push_back("--" + property);
  expect_order_from(program);
}

TEST_F(PartitionedConsumers, FastStream) {
  expect_order_from(python("faststream_partitions.py") + Strings{amqp_url, journal});
}

}  // namespace
}  // namespace outbox::test
