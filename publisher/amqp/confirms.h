#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <unordered_map>
#include "base/sink.h"

namespace outbox {

/// Turns one channel's acks, nacks and returns into exactly one Outcome for each publish.
class ConfirmTracker {
 public:
  /// A return carries no delivery tag, so a message is recognised by these.
  struct Identity {
    std::string_view exchange;
    std::string_view routing_key;
    std::string_view message_id;
  };

  struct Oldest {
    std::uint64_t tag;
    std::uint64_t stream_end;
  };

  /// `stream_end` is where the message ends in the connection's byte stream.
  void published(Ticket ticket, const Identity& identity, std::uint64_t stream_end);

  /// The ack that follows will not count as a delivery. If several messages in flight look alike, none of them will:
  /// that may repeat one, but cannot lose one.
  void returned(const Identity& identity);

  /// An ack or a nack. With `multiple` it covers every tag up to `tag` that is still outstanding.
  void answered(std::uint64_t tag, bool multiple, bool accepted, std::vector<Outcome>& outcomes);

  /// The channel is gone. The oldest outstanding message gets `oldest`, and the others get `rest`.
  void abandon(Verdict oldest, const std::string& reason, Verdict rest, std::vector<Outcome>& outcomes);

  [[nodiscard]] std::size_t outstanding() const { return outstanding_; }
  /// The outstanding ones, oldest first.
  [[nodiscard]] std::vector<Ticket> in_flight() const;
  [[nodiscard]] std::optional<Oldest> oldest() const;

 private:
  struct Publish {
    Ticket ticket;
    std::size_t identity_hash;
    std::uint64_t stream_end;
    bool answered = false;
  };

  struct Return {
    std::uint64_t end_tag;  ///< It can be of any publish before this.
    std::string reason;
  };

  std::unordered_map<std::size_t, Return> returns_;                   ///< By identity.
  std::deque<std::pair<std::uint64_t, std::size_t>> returns_by_age_;  ///< Their end tags and identities.
  std::deque<Publish> publishes_;                                     ///< By tag. The front is never answered.
  std::uint64_t first_tag_ = 1;
  std::size_t outstanding_ = 0;
};

}  // namespace outbox
