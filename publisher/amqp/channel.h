#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/sink.h"
#include "publisher/amqp/blame.h"
#include "publisher/amqp/confirms.h"
#include "publisher/amqp/connection.h"
#include "publisher/amqp/frames.h"
#include "publisher/broker/supervisor.h"

namespace outbox {

/// Publishing with confirms for the life of one channel. Only the constructor blocks.
class PublishChannel {
 public:
  PublishChannel(std::unique_ptr<BrokerConnection> connection, const BrokerConfig& config, Duration confirm_timeout);
  ~PublishChannel();
  PublishChannel(const PublishChannel&) = delete;
  PublishChannel& operator=(const PublishChannel&) = delete;

  /// Once the report has an end, every publish has had its outcome and the channel must be dropped.
  [[nodiscard]] ChannelReport tend(Instant now, Blame& blame, std::vector<Outcome>& outcomes);

  /// The channel must be dropped afterwards.
  [[nodiscard]] std::unique_ptr<BrokerConnection> release_connection() { return std::move(connection_); }

  [[nodiscard]] bool ready() const;
  void publish(Ticket ticket, const Message& message);
  void flush(Instant now);
  void watch(Wait& wait) const;

  [[nodiscard]] const BrokerConnection& connection() const { return *connection_; }

 private:
  using End = ChannelEnd;
  using Ending = ChannelEnd::Kind;

  struct Return {
    std::string exchange;
    std::string routing_key;
  };

  std::optional<End> exchange_frames(Instant now, Blame& blame, std::vector<Outcome>& outcomes);
  std::optional<Closure> read(std::vector<Outcome>& outcomes);
  void on_method(const amqp_method_t& method, std::vector<Outcome>& outcomes);
  End on_closure(const Closure& closure, Blame& blame, std::vector<Outcome>& outcomes);
  void note_progress(Instant now);
  [[nodiscard]] std::size_t unsent() const { return outgoing_.size() - outgoing_sent_; }

  std::unique_ptr<BrokerConnection> connection_;
  Duration heartbeat_;
  Duration confirm_timeout_;
  FrameEncoder encoder_;
  ConfirmTracker confirms_;

  std::string outgoing_;
  std::size_t outgoing_sent_ = 0;
  std::uint64_t stream_written_ = 0;  ///< Bytes that the socket has taken, since the channel opened.
  std::optional<std::string> write_failure_;
  std::optional<Return> return_;      ///< A basic.return whose properties have not arrived yet.
  std::optional<std::string> alarm_;  ///< The broker's reason while it is in a resource alarm.
  bool nacked_ = false;

  Instant last_write_ = Clock::now();
  Instant last_progress_ = Clock::now();
  Instant next_check_;
  std::uint64_t watched_tag_ = 0;
  std::uint64_t stream_delivered_ = 0;  ///< Those of stream_written_ that the broker's host had at the last check.
};

}  // namespace outbox
