#pragma once

#include <optional>
#include <string>

#include "relay/ledger.h"
#include "relay/mapping/mapping.h"

namespace outbox {

/// Says once that a message is held and once that it no longer is. A queue that stays nearly full holds one message
/// after another, so a hold that follows closely on another is only logged if it lasts.
class HoldLog {
 public:
  /// `park_command` lacks only the message's id. It is empty where no such command applies.
  explicit HoldLog(std::string park_command) : park_command_(std::move(park_command)) {}

  /// `held` is null if nothing is. `limit` says why it cannot be set aside, if that is why it is held.
  void update(const Ledger::Entry* held, const std::string& limit, Mapping& mapping, Instant now, Wait& wait);

  /// Empty if nothing is held.
  [[nodiscard]] const std::string& description() const { return description_; }

  [[nodiscard]] const std::string& message_id() const { return id_; }

 private:
  std::string park_command_;
  std::string description_;
  std::string id_;
  Ticket ticket_ = 0;
  std::optional<Verdict> verdict_;
  std::string reason_;
  bool logged_ = false;
  Instant quiet_until_;
};

}  // namespace outbox
