#include "publisher/amqp/confirms.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/suggestion.h"
#include "base/text.h"

namespace outbox {
namespace {

/// Spares a copy of three strings for each publish. A collision could only repeat a message.
std::size_t hash_of(const ConfirmTracker::Identity& identity) {
  const std::hash<std::string_view> hash;
  return (hash(identity.exchange) * 31 + hash(identity.routing_key)) * 31 + hash(identity.message_id);
}

std::string why_unroutable(const ConfirmTracker::Identity& identity) {
  std::string remedy = "declare a queue of that name";
  if (!identity.exchange.empty()) {
    const auto queue =
        identity.routing_key.empty() ? "events" : replace_all(identity.routing_key.substr(0, 200), "=", "_");
    remedy = "bind one, for example with " +
             suggest(fmt::format("init --only amqp --exchange {} --queue {}", shell_word(identity.exchange),
                                 shell_word(fmt::format("{}={}", queue, identity.routing_key))));
  }
  return fmt::format("it is unroutable: no queue on exchange {} matches routing key {}; {}", cite(identity.exchange),
                     cite(identity.routing_key), remedy);
}

}  // namespace

void ConfirmTracker::published(Ticket ticket, const Identity& identity, std::uint64_t stream_end) {
  publishes_.push_back({ticket, hash_of(identity), stream_end});
  ++outstanding_;
}

void ConfirmTracker::returned(const Identity& identity) {
  const auto hash = hash_of(identity);
  const auto end_tag = first_tag_ + publishes_.size();
  returns_[hash] = {end_tag, why_unroutable(identity)};
  returns_by_age_.emplace_back(end_tag, hash);
}

void ConfirmTracker::answered(std::uint64_t tag, bool multiple, bool accepted, std::vector<Outcome>& outcomes) {
  const auto end_tag = first_tag_ + publishes_.size();
  if (multiple && tag == 0) tag = end_tag - 1;  // AMQP's spelling of "all of them"
  if (tag < first_tag_ || tag >= end_tag) return;
  for (auto covered = multiple ? first_tag_ : tag; covered <= tag; ++covered) {
    auto& publish = publishes_[covered - first_tag_];
    // Answers come out of order, and a cumulative ack must not overwrite an earlier nack.
    if (std::exchange(publish.answered, true)) continue;
    --outstanding_;
    // The broker acks a message that it has returned, so an ack alone is no delivery.
    if (!accepted) {
      outcomes.push_back({publish.ticket, Verdict::route_refused,
                          "the broker nacked it; look for a queue that is full (reject-publish) or unavailable, or a "
                          "partitioned queue that needs its `init` again"});
    } else if (const auto found = returns_.find(publish.identity_hash);
               found != returns_.end() && covered < found->second.end_tag) {
      outcomes.push_back({publish.ticket, Verdict::unroutable, found->second.reason});
    } else {
      outcomes.push_back({publish.ticket, Verdict::confirmed});
    }
  }
  for (; !publishes_.empty() && publishes_.front().answered; ++first_tag_) publishes_.pop_front();
  for (; !returns_by_age_.empty() && returns_by_age_.front().first <= first_tag_; returns_by_age_.pop_front()) {
    const auto found = returns_.find(returns_by_age_.front().second);
    if (found != returns_.end() && found->second.end_tag <= first_tag_) returns_.erase(found);
  }
}

void ConfirmTracker::abandon(Verdict oldest, const std::string& reason, Verdict rest, std::vector<Outcome>& outcomes) {
  for (const auto& publish : publishes_) {
    if (publish.answered) continue;
    outcomes.push_back(&publish == &publishes_.front() ? Outcome{publish.ticket, oldest, reason, true}
                                                       : Outcome{publish.ticket, rest});
  }
  // The next channel counts its tags from 1 again.
  *this = {};
}

std::vector<Ticket> ConfirmTracker::in_flight() const {
  std::vector<Ticket> tickets;
  for (const auto& publish : publishes_) {
    if (!publish.answered) tickets.push_back(publish.ticket);
  }
  return tickets;
}

std::optional<ConfirmTracker::Oldest> ConfirmTracker::oldest() const {
  if (publishes_.empty()) return std::nullopt;
  return Oldest{first_tag_, publishes_.front().stream_end};
}

}  // namespace outbox
