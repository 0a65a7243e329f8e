#pragma once

#include <array>
#include <optional>

#include "publisher/broker/supervisor.h"
#include "publisher/stream/remote_leader.h"
#include "publisher/stream/unconfirmed.h"

namespace outbox::stream {

/// Writes messages to the stream's leader and turns its confirms into outcomes. Only the constructor blocks.
///
/// It never sends one message again. Any trouble ends the connection, since the broker would go on storing the later
/// messages, and would then drop the earlier one as a repeat.
class Publisher {
 public:
  Publisher(Target target, std::unique_ptr<Connection> known, Duration confirm_timeout);

  [[nodiscard]] RemoteLeader& leader() { return leader_; }
  [[nodiscard]] const Dialect& dialect() const { return leader_.connection().dialect(); }

  /// After a report with an end, every message has had its outcome, and the publisher must be dropped.
  [[nodiscard]] ChannelReport tend(Instant now, std::vector<Outcome>& outcomes);

  [[nodiscard]] bool ready() const;
  [[nodiscard]] bool idle() const { return std::ranges::all_of(unconfirmed_, &Unconfirmed::empty); }

  /// With an id it goes under the name that the last survey took.
  void publish(Ticket ticket, std::optional<PublishingId> id, const Entry& entry);
  void flush();
  void watch(Wait& wait) const;

 private:
  void take(Reply reply, Instant now);
  void ask_for_partitions(Instant now);
  void require_own_sequence(Fields reply, Instant now);
  [[nodiscard]] ChannelEnd end(ChannelEnd::Kind kind, const std::string& reason, std::vector<Outcome>& outcomes);

  RemoteLeader leader_;
  Duration confirm_timeout_;
  std::array<Unconfirmed, 2> unconfirmed_;  ///< By publisher id.
  PublishingId last_unnamed_id_ = 0;
  Instant progress_at_;  ///< The last confirm, or the first message after the last that was awaited.
  std::optional<std::string> write_failure_;
  Instant ask_for_partitions_at_ = Instant::max();
  Instant look_at_;
  bool is_look_due_ = false;
  std::optional<PublishingId> expected_sequence_;  ///< While the broker owes the answer.
};

}  // namespace outbox::stream
