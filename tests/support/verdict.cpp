#include "tests/support/verdict.h"

#include <algorithm>
#include <sstream>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace outbox::test {
namespace {

struct Written {
  const Event* event;
  std::size_t position;
  std::optional<std::size_t> first_receipt;
  bool replayed = false;
  bool parked = false;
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

class OrderJudge {
 public:
  OrderJudge(Order order, const Index& index) : order_(order) {
    for (const auto& [id, written] : index) {
      if (written.event->invalid) troubled_keys_.insert(written.event->key);
    }
  }

  // For a first delivery.
  bool allows_delivery(const Written& written) {
    const auto follows = [&](std::size_t& furthest) {
      return std::exchange(furthest, std::max(furthest, written.position)) <= written.position;
    };
    const bool follows_its_key = follows(furthest_of_key_[written.event->key]);
    const bool follows_all = order_ != Order::kAll || troubled_keys_.contains(written.event->key) || follows(furthest_);
    return order_ == Order::kNone || (follows_its_key && follows_all);
  }

  // A fault can have an event parked again after it was discarded, so only the first time counts.
  bool allows_discard(const Written& written) {
    return !discarded_.insert(written.position).second || furthest_of_key_[written.event->key] <= written.position;
  }

 private:
  Order order_;
  std::unordered_set<std::string> troubled_keys_;
  std::unordered_set<std::size_t> discarded_;
  std::unordered_map<std::string, std::size_t> furthest_of_key_;
  std::size_t furthest_ = 0;
};

void judge_receipts(const std::vector<Receipt>& receipts, Order order, Index& index, Verdict& verdict) {
  OrderJudge judge{order, index};
  for (std::size_t at = 0; at < receipts.size(); ++at) {
    const Receipt& receipt = receipts[at];
    const auto found = index.find(receipt.id);
    if (found != index.end() && receipt.discards) {
      if (!judge.allows_discard(found->second)) verdict.out_of_order.push_back(receipt.id);
      continue;
    }
    if (found == index.end() || found->second.event->invalid) {
      verdict.invented.push_back(receipt.id);
      continue;
    }
    Written& written = found->second;
    if (receipt.body != written.event->body) verdict.changed.push_back(receipt.id);
    if (receipt.replayed) {
      written.replayed = true;
      ++verdict.replayed;
    }
    if (written.first_receipt) {
      ++verdict.duplicates;
      continue;
    }
    written.first_receipt = at;
    if (!judge.allows_delivery(written)) verdict.out_of_order.push_back(receipt.id);
  }
}

// A horizon binds for the rest of the run, so each receipt is held to the furthest one that precedes it.
void judge_repeats(const Observations& observations, const Index& index, Verdict& verdict) {
  auto next = observations.horizons.begin();
  std::size_t settled = 0;
  for (std::size_t at = 0; at < observations.receipts.size(); ++at) {
    for (; next != observations.horizons.end() && next->binds_from <= at; ++next) settled = next->settled;
    const Receipt& receipt = observations.receipts[at];
    const auto found = index.find(receipt.id);
    if (receipt.replayed || found == index.end()) continue;
    if (found->second.first_receipt.value_or(at) < settled) verdict.repeated_late.push_back(receipt.id);
  }
}

void judge_storing_once(const std::vector<Receipt>& receipts, Verdict& verdict) {
  std::unordered_set<std::string_view> seen;
  for (const Receipt& receipt : receipts) {
    if (!receipt.replayed && !receipt.discards && !seen.insert(receipt.id).second)
      verdict.stored_twice.push_back(receipt.id);
  }
}

void judge_parked(const std::vector<std::string>& parked, Index& index, Verdict& verdict) {
  for (const std::string& id : parked) {
    const auto found = index.find(id);
    if (found == index.end() || !found->second.event->invalid || found->second.parked) {
      verdict.wrongly_parked.push_back(id);
      continue;
    }
    found->second.parked = true;
    ++verdict.parked;
  }
}

// A replay never cleans up, so the row of a replayed event may be in either state.
void judge_clean_up(const Observations& observations, const Index& index, Verdict& verdict) {
  if (!observations.uncleaned) return;
  const std::unordered_set<std::string_view> left(observations.uncleaned->begin(), observations.uncleaned->end());
  for (const std::string& id : *observations.uncleaned) {
    const auto found = index.find(id);
    if (found != index.end() && found->second.first_receipt && !found->second.replayed)
      verdict.not_cleaned.push_back(id);
  }
  for (const std::string& id : observations.parked) {
    if (!left.contains(id)) verdict.wrongly_cleaned.push_back(id);
  }
}

void judge_transaction(const Transaction& transaction, const Index& index, Verdict& verdict) {
  const auto accounted_for = [&index](const Event& event) {
    const Written& written = index.at(event.id);
    return written.first_receipt.has_value() || written.parked;
  };
  switch (transaction.ending) {
    case Ending::kRolledBack: verdict.rolled_back += transaction.events.size(); return;
    case Ending::kCommitted: verdict.committed += transaction.events.size(); break;
    case Ending::kUnknown:
      verdict.unknown += transaction.events.size();
      if (std::ranges::none_of(transaction.events, accounted_for)) return;
  }
  for (const Event& event : transaction.events) {
    if (!accounted_for(event)) verdict.lost.push_back(event.id);
  }
}

std::string complaint(const std::string& what, const std::vector<std::string>& ids) {
  return ids.empty() ? "" : std::to_string(ids.size()) + " " + what + ", first " + ids.front() + "\n";
}

}  // namespace

std::string Verdict::failures() const {
  return complaint("lost", lost) + complaint("invented", invented) + complaint("changed", changed) +
         complaint("out of order", out_of_order) + complaint("repeated late", repeated_late) +
         complaint("stored twice", stored_twice) + complaint("wrongly parked", wrongly_parked) +
         complaint("not cleaned up", not_cleaned) + complaint("wrongly cleaned up", wrongly_cleaned) +
         (committed == 0 ? "no traffic\n" : "") + (faults == 0 ? "no fault\n" : "");
}

std::string Verdict::summary() const {
  std::ostringstream out;
  out << faults << " faults; events: " << committed << " committed, " << rolled_back << " rolled back, " << unknown
      << " unknown; " << lost.size() << " lost, " << invented.size() << " invented, " << changed.size() << " changed, "
      << out_of_order.size() << " out of order, " << duplicates << " duplicates, " << repeated_late.size()
      << " repeated late across " << horizons << " horizons; " << replayed << " replayed, " << parked << " parked";
  return out.str();
}

Verdict judge(const Observations& observations, Order order) {
  Verdict verdict{.faults = observations.faults, .horizons = observations.horizons.size()};
  Index index = index_events(observations.transactions);
  judge_receipts(observations.receipts, order, index, verdict);
  judge_repeats(observations, index, verdict);
  if (observations.stored_once) judge_storing_once(observations.receipts, verdict);
  judge_parked(observations.parked, index, verdict);
  judge_clean_up(observations, index, verdict);
  for (const Transaction& transaction : observations.transactions) judge_transaction(transaction, index, verdict);
  return verdict;
}

}  // namespace outbox::test
