// What the checker decides, apart from how it gathers the facts.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace outbox::test {

struct Event {
  std::string id;
  std::string key;
  std::string body;
  bool invalid = false;  // has to be parked instead of delivered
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
  bool replayed = false;  // marked as sent again on request
  bool discards = false;  // no delivery, but the moment just before this parked event was discarded
};

// Two indexes into the receipts. What arrived before `settled` must not arrive again at or after `binds_from`, except
// in a replay. The stretch between them is the time that the relay was given to settle it and to record that.
struct Horizon {
  std::size_t settled;
  std::size_t binds_from;
};

struct Observations {
  std::vector<Transaction> transactions;  // in commit order
  std::vector<Receipt> receipts;          // in queue order
  bool stored_once = false;               // was promised, except in a replay
  std::size_t faults = 0;
  std::vector<Horizon> horizons;    // in queue order
  std::vector<std::string> parked;  // the id of each parked entry
  // The ids of the rows that have not been cleaned up. Nothing if clean-up is off.
  std::optional<std::vector<std::string>> uncleaned;
};

// Which first deliveries have to be in commit order.
enum class Order {
  kAll,  // except that a key with an invalid event keeps only its own order
  kWithinKey,
  kNone,  // for a queue that refuses messages, and no ordering key
};

struct Verdict {
  std::size_t faults = 0;
  std::size_t horizons = 0;
  // Counts of events.
  std::size_t committed = 0;
  std::size_t rolled_back = 0;
  std::size_t unknown = 0;
  std::size_t duplicates = 0;
  std::size_t replayed = 0;  // deliveries, whether first ones or duplicates
  std::size_t parked = 0;
  // Ids of events.
  std::vector<std::string> lost;      // not delivered or, if invalid, not parked
  std::vector<std::string> invented;  // delivered though never written, rolled back or invalid
  std::vector<std::string> changed;
  std::vector<std::string> out_of_order;    // first delivered, or discarded, after an event that was committed later
  std::vector<std::string> repeated_late;   // delivered again across a horizon
  std::vector<std::string> stored_twice;    // where once was promised
  std::vector<std::string> wrongly_parked;  // parked twice, or not an invalid event that may have been committed
  std::vector<std::string> not_cleaned;
  std::vector<std::string> wrongly_cleaned;  // parked, so its row had to stay

  // One line for each reason to fail. Empty if the run passed.
  std::string failures() const;
  // All the counts, on one line.
  std::string summary() const;
};

Verdict judge(const Observations& observations, Order order = Order::kAll);

}  // namespace outbox::test
