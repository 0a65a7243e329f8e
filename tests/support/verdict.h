// What the checker decides, apart from how it gathers the facts.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace outbox::test {

struct Event {
  std::string id;
  std::string key;
  std::string body;
};

enum class Ending {
  kCommitted,
  kRolledBack,
  kUnknown,  // COMMIT got no answer, so all of its events may arrive, or none
};

struct Transaction {
  Ending ending;
  std::vector<Event> events;
};

struct Receipt {
  std::string id;
  std::string body;
};

struct Observations {
  std::vector<Transaction> transactions;  // in commit order
  std::vector<Receipt> receipts;          // in queue order
  std::size_t faults = 0;
};

// Which first deliveries have to be in commit order.
enum class Order {
  kAll,
  kWithinKey,
  kNone,  // for a queue that refuses messages, without --strict-order
};

struct Verdict {
  std::size_t faults = 0;
  // Counts of events.
  std::size_t committed = 0;
  std::size_t rolled_back = 0;
  std::size_t unknown = 0;
  std::size_t duplicates = 0;
  // Ids of events.
  std::vector<std::string> lost;
  std::vector<std::string> invented;  // never written, or rolled back
  std::vector<std::string> changed;
  std::vector<std::string> out_of_order;  // first delivered after an event that was committed later

  // One line for each reason to fail. Empty if the run passed.
  std::string failures() const;
  // All the counts, on one line.
  std::string summary() const;
};

Verdict judge(const Observations& observations, Order order = Order::kAll);

}  // namespace outbox::test
