#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/backoff.h"
#include "base/error.h"
#include "base/wait.h"
#include "telemetry/log.h"

namespace outbox {

struct ChannelEnd {
  enum class Kind {
    message_refused,  ///< The broker is well, and the same node may be used again.
    message_harmful,  ///< The connection is gone, and one message is known to be the cause.
    unanswered,       ///< The confirm timeout ran out.
    connection_lost,
  };
  Kind kind;
  std::string reason;
};

/// How an open channel stands after it has read what the broker sent.
struct ChannelReport {
  bool confirmed = false;   ///< A message was confirmed just now.
  bool has_nacked = false;  ///< At any time in the channel's life.
  bool idle = false;        ///< Nothing is unsent or unanswered.
  std::optional<std::string> alarm;
  std::optional<ChannelEnd> end;
};

/// Every decision about the link to the broker: when to connect and to which node, when to back off, and when a channel
/// has to be replaced. It touches no server and takes the time as an argument. Its owner opens the channels that it
/// asks for, one at a time, and says how that went. For a stream, the channel is a whole connection.
///
///     backing_off ─► connecting ─► publishing ◄─► blocked
///                                    ▲     │
///                              renewing ◄─ spent
///
/// A failure in any state leads to backing_off.
class BrokerSupervisor {
 public:
  enum class State {
    backing_off,  ///< There is no connection. Also the first state, with no delay.
    connecting,
    publishing,
    blocked,   ///< The broker is in a resource alarm. It reads nothing, so a new connection would only add duplicates.
    spent,     ///< The broker is well, but the channel is closed or must not be used again.
    renewing,  ///< Another channel is being opened in its place.
  };

  /// A channel to open.
  struct Order {
    bool same_connection;       ///< Otherwise log in again.
    std::size_t first_address;  ///< Counts on past the last address, to start again at the first.
    bool ask_for_exchange;
    Duration confirm_timeout;
  };

  struct Opened {
    std::string broker;  ///< For the log.
    std::size_t address = 0;
    std::optional<Error> missing_exchange;
    std::string host;
  };

  explicit BrokerSupervisor(Duration confirm_timeout, std::uint32_t jitter_seed = fresh_seed())
      : confirm_timeout_(confirm_timeout), backoff_(100ms, 5s, jitter_seed) {}

  /// The channel to open now, if one is due. It counts as being opened from then on.
  [[nodiscard]] std::optional<Order> next_order(Instant now);
  void opened(const Opened& channel, Instant now);
  /// Throws `error` if the relay has to stop.
  void failed_to_open(const Error& error, Instant now);

  /// For every turn on which there is a channel.
  void observe(const ChannelReport& report, Instant now);

  /// Adds the time at which next_order() or observe() has something to do.
  void watch(Wait& wait) const;

  [[nodiscard]] State state() const { return state_; }
  /// Replacing a channel is part of retrying a message, so it does not count as an outage.
  [[nodiscard]] bool connected() const { return state_ != State::backing_off && state_ != State::connecting; }
  /// Of the last channel.
  [[nodiscard]] const std::string& host() const { return host_; }
  /// Why messages cannot flow; empty if they can.
  [[nodiscard]] std::string stall_cause() const;

 private:
  void on_end(const ChannelEnd& end, Instant now);
  void back_off(const std::string& reason, Instant now);
  [[nodiscard]] bool lacks_exchange() const { return !missing_exchange_.reason().empty(); }

  Duration confirm_timeout_;
  Backoff backoff_;
  State state_ = State::backing_off;
  Phase phase_ = Phase::never_connected;
  Instant due_;  ///< Of the next connection, or while publishing, the earliest time for a new channel.
  std::size_t address_ = 0;
  std::string host_;
  int timeout_factor_ = 1;
  ChannelReport last_report_;
  log::Trouble trouble_;
  log::Trouble missing_exchange_;  ///< At start. One that vanishes later is found by the message that it holds up.
};

}  // namespace outbox
