#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/message.h"
#include "base/wait.h"

namespace outbox {

/// Names one event for as long as the process lives.
using Ticket = std::uint64_t;

enum class Verdict {
  confirmed,   ///< The broker has it, and routed it to a queue.
  lost,        ///< The connection ended first. It may or may not have arrived.
  suspect,     ///< The broker closed the channel over this message or another one that was in flight.
  timed_out,   ///< The broker did not answer for it.
  nacked,      ///< A queue would not take it.
  denied,      ///< The broker is not set up for it, and the message is not to blame.
  unroutable,  ///< No queue matched.
  rejected,    ///< The broker objects to the message itself.
  harmful,     ///< The broker fails over the message itself. Some queues may get a copy at each attempt.
  invalid,     ///< It was never sent, and never can be with these settings.
};

struct Outcome {
  Ticket ticket = 0;
  Verdict verdict = Verdict::confirmed;
  std::string reason;  ///< Cause and remedy, for the verdicts from timed_out on.
};

/// Takes messages in order, and later gives exactly one Outcome for each, in any order. No call blocks.
class Sink {
 public:
  virtual ~Sink() = default;

  /// Connects, reads and keeps the connection alive. Throws an Error that retrying cannot mend.
  virtual void tend(Instant now, std::vector<Outcome>& outcomes) = 0;

  /// Whether publish() may be called. Once an outcome other than confirmed is known, false until tend() has given it.
  [[nodiscard]] virtual bool ready() const = 0;

  /// Copies the message. Throws InvalidEvent, having sent nothing of it, if it cannot be published.
  virtual void publish(Ticket ticket, const Message& message) = 0;

  /// Starts sending whatever publish() has gathered.
  virtual void flush(Instant now) = 0;

  virtual void watch(Wait& wait) const = 0;

  /// Why messages cannot flow; empty if they can.
  [[nodiscard]] virtual std::string trouble() const = 0;

  /// Whether outcomes can still be expected.
  [[nodiscard]] virtual bool connected() const = 0;
};

}  // namespace outbox
