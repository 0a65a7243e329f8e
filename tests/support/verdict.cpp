#include "tests/support/verdict.h"

#include <algorithm>
#include <sstream>
#include <string_view>
#include <unordered_map>

namespace outbox::test {
namespace {

struct Written {
  const Event* event;
  std::size_t position;
  bool delivered = false;
};

// The events that may have been committed, by id.
using Index = std::unordered_map<std::string_view, Written>;

Index index_events(const std::vector<Transaction>& transactions) {
  Index index;
  for (const Transaction& transaction : transactions) {
    if (transaction.ending == Ending::kRolledBack) continue;
    for (const Event& event : transaction.events) index.emplace(event.id, Written{&event, index.size()});
  }
  return index;
}

void judge_receipts(const std::vector<Receipt>& receipts, Order order, Index& index, Verdict& verdict) {
  std::unordered_map<std::string, std::size_t> furthest;
  for (const Receipt& receipt : receipts) {
    const auto found = index.find(receipt.id);
    if (found == index.end()) {
      verdict.invented.push_back(receipt.id);
      continue;
    }
    Written& written = found->second;
    if (receipt.body != written.event->body) verdict.changed.push_back(receipt.id);
    if (written.delivered) {
      ++verdict.duplicates;
      continue;
    }
    written.delivered = true;
    std::size_t& position = furthest[order == Order::kWithinKey ? written.event->key : ""];
    if (order != Order::kNone && written.position < position) verdict.out_of_order.push_back(receipt.id);
    position = std::max(position, written.position);
  }
}

void judge_transaction(const Transaction& transaction, const Index& index, Verdict& verdict) {
  const auto delivered = [&index](const Event& event) { return index.at(event.id).delivered; };
  switch (transaction.ending) {
    case Ending::kRolledBack: verdict.rolled_back += transaction.events.size(); return;
    case Ending::kCommitted: verdict.committed += transaction.events.size(); break;
    case Ending::kUnknown:
      verdict.unknown += transaction.events.size();
      if (std::ranges::none_of(transaction.events, delivered)) return;
  }
  for (const Event& event : transaction.events) {
    if (!delivered(event)) verdict.lost.push_back(event.id);
  }
}

std::string complaint(const std::string& what, const std::vector<std::string>& ids) {
  return ids.empty() ? "" : std::to_string(ids.size()) + " " + what + ", first " + ids.front() + "\n";
}

}  // namespace

std::string Verdict::failures() const {
  return complaint("lost", lost) + complaint("invented", invented) + complaint("changed", changed) +
         complaint("out of order", out_of_order) + (committed == 0 ? "no traffic\n" : "") +
         (faults == 0 ? "no fault\n" : "");
}

std::string Verdict::summary() const {
  std::ostringstream out;
  out << faults << " faults; events: " << committed << " committed, " << rolled_back << " rolled back, " << unknown
      << " unknown; " << lost.size() << " lost, " << invented.size() << " invented, " << changed.size() << " changed, "
      << out_of_order.size() << " out of order, " << duplicates << " duplicates";
  return out.str();
}

Verdict judge(const Observations& observations, Order order) {
  Verdict verdict{.faults = observations.faults};
  Index index = index_events(observations.transactions);
  judge_receipts(observations.receipts, order, index, verdict);
  for (const Transaction& transaction : observations.transactions) judge_transaction(transaction, index, verdict);
  return verdict;
}

}  // namespace outbox::test
