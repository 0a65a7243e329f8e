// The judge of every fault test:
//
//   init();
//   Process& relay = start();
//   Checker checker(*this);  // writes from here on
//   checker.wait_for_commits();
//   proxy.cut();
//   checker.witness_fault("the link is cut", [&] { return relay.count_logged("connected to RabbitMQ") > 1; });
//   checker.wait_for_commits();
//   EXPECT_EQ(checker.finish().failures(), "");
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <mutex>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/recipient.h"
#include "tests/support/sandbox.h"
#include "tests/support/verdict.h"

namespace outbox::test {

struct CheckerOptions {
  Order order = Order::kAll;
  std::string queue = Sandbox::kQueue;
  unsigned writers = 2;
  Duration pause = 10ms;     // in each transaction, between its inserts and its end
  unsigned most_events = 5;  // in one transaction
  std::size_t padding = 20;  // bytes added to each body
  unsigned keys = 8;         // aggregate_id runs from 0 to one less than this
  unsigned seed = 1;
  std::string postgres_url;  // for the writers; by default, straight to the sandbox's database
  // For a relay that parks: about one event in this many is invalid. With 0, none is.
  unsigned invalid_one_in = 0;
  // For a relay that cleans up: the SQL condition that a row of the table meets until then.
  std::string uncleaned;
  // Spreads the events over the default table, billing.events and the current tenant's table. See kCreateBilling.
  bool several_tables = false;
  // Between the events come many rows for the table `bulk`, and savepoints, some of which are rolled back.
  bool large_transactions = false;
  Recipient* recipient = nullptr;  // takes the place of the queue
};

inline const std::string kCreateBilling = R"(CREATE SCHEMA billing; CREATE TABLE billing.events (
    "Content" text, "Id" bigint PRIMARY KEY, "Type" text, "AggregateId" int, metadata jsonb, dispatched_at timestamp))";

// Writes overlapping transactions of "order.placed" events to the default table, rolls some back, and compares what
// happened to them with what a queue received. The writers outlast a restart of PostgreSQL, but cannot be stopped while
// it is frozen. They commit under an advisory lock, so the true order is known without asking the relay.
class Checker {
 public:
  // Starts the writers.
  explicit Checker(Sandbox& sandbox, CheckerOptions options = {});

  void start_writing();
  // Returns once their connections are closed.
  void stop_writing() { writers_.clear(); }
  // Events known to be committed so far.
  std::size_t committed() const { return committed_; }
  // Waits until that many more are.
  void wait_for_commits(std::size_t events = 20) const;

  // Waits for `evidence` that a fault has struck, and counts it. A run without one fails.
  void witness_fault(const std::string& what, const std::function<bool()>& evidence);
  // Draws a horizon: what is in the queue now must never arrive again once `let_settle` has returned. Call it only
  // while nothing is broken or still recovering, since a repeat that an earlier fault left on its way would be blamed.
  // It puts two messages of its own in the queue, through the sandbox's broker.
  void draw_horizon(const std::function<void()>& let_settle);
  // Does what an operator would with the invalid events that are parked. It marks the moment in the queue, so the
  // verdict demands that no later event of their keys came before.
  void discard_invalid_events();
  // Leaves a message that the test wrote itself out of the verdict, which would call it invented.
  void ignore(const std::string& id) { ignored_.insert(id); }

  // From now on, a third of the events go to tenant_N.outbox, which create_tenant() has made. It starts at 0.
  void use_tenant(int number) { tenant_ = number; }

  // Takes and records what the queue holds now, and returns how many. Only needed to make room in a bounded queue.
  std::size_t collect();
  // Stops writing, waits until the sandbox's slot has passed every commit and nothing is deferred, and then gives the
  // verdict.
  [[nodiscard]] Verdict finish();
  // Stops writing, empties the queue and judges, without waiting for the relay.
  [[nodiscard]] Verdict verdict();

  // Where the queue is read. Change it if the sandbox's broker is gone.
  std::string amqp_url;

 private:
  void write(const std::stop_token& stop, unsigned seed);
  void write_transaction(Sql& sql, std::mt19937& random);
  Event make_event(std::mt19937& random);
  std::string next_id_elsewhere(bool in_billing);
  void mark_queue(const std::string& id) const;
  void inspect_tables();
  void read_queue();
  std::size_t record(const Transaction& transaction);
  void record(const Message& message);

  Sandbox& sandbox_;
  CheckerOptions options_;
  std::set<std::string> ignored_;
  std::set<std::string> discarded_;
  std::size_t horizons_drawn_ = 0;
  std::size_t settled_receipts_ = 0;  // how many preceded the last opening mark that was read
  std::atomic<std::size_t> last_event_ = 0;
  std::atomic<std::size_t> last_of_billing_ = 0;
  std::atomic<std::size_t> last_of_tenants_ = 0;
  std::atomic<int> tenant_ = 0;
  std::atomic<std::size_t> committed_ = 0;
  std::mutex mutex_;  // guards the transactions in observations_
  Observations observations_;
  std::vector<std::jthread> writers_;
};

}  // namespace outbox::test
