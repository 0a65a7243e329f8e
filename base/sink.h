#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/message.h"
#include "base/origin.h"
#include "base/wait.h"

namespace outbox {

/// Names one event for as long as the process lives.
using Ticket = std::uint64_t;

/// How an attempt ended, and who is to blame. The pipeline decides from this alone what follows, and when.
enum class Verdict {
  confirmed,  ///< The destination has taken responsibility for it.
  // Nobody has refused it, so it goes again in its turn. The sink is not ready until that is worth trying.
  unsent,   ///< It never left.
  unknown,  ///< It may or may not have arrived.
  // It is tried again alone.
  suspect,     ///< The destination failed over this message or another one that was in flight.
  unanswered,  ///< The destination did not answer for it, or takes nothing now.
  failed,      ///< The destination failed with it alone. It is to blame only if others get through.
  denied,      ///< The destination is not set up for it, and the message is not to blame.
  // Its route is to blame.
  route_refused,  ///< A subscriber would not take it now.
  unroutable,     ///< It has no subscriber.
  // The message is to blame.
  rejected,  ///< The destination objects to it.
  harmful,   ///< The destination fails over it. Some subscribers may get a copy at each attempt.
  invalid,   ///< It was never sent, and never can be with these settings.
};

[[nodiscard]] constexpr bool blames_message(Verdict verdict) {
  return verdict == Verdict::rejected || verdict == Verdict::harmful || verdict == Verdict::invalid;
}

struct Outcome {
  Ticket ticket = 0;
  Verdict verdict = Verdict::confirmed;
  std::string reason;          ///< Cause and remedy, for the verdicts from unanswered on.
  bool ended_session = false;  ///< All that was in flight has ended with it.
  bool is_lasting = false;     ///< Waiting is unlikely to mend it, so it is tried again slowly.
};

/// The first after an outcome that `is_lasting`.
inline constexpr Duration kPauseAfterLastingRefusal = 5s;

/// A count that only one kind of destination has, for /metrics. The texts are literals.
struct SinkCounter {
  const char* name;
  const char* help;
  std::uint64_t value = 0;
  const char* label = nullptr;
  const char* label_value = nullptr;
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

  /// The messages that wait to leave are not wanted for now. Those that none has overtaken may end as unsent.
  virtual void take_back() {}

  /// Whether no message can arrive after an earlier one of its ordering key has failed: the same tend() gives the later
  /// ones back. Otherwise a key may have only one message in flight.
  [[nodiscard]] virtual bool keeps_order() const { return false; }

  /// Whether it can store each event of a live slot once, if follow() tells it where they come from.
  [[nodiscard]] virtual bool stores_once() const { return false; }

  /// From now on it is given an unbroken run: all of the slot's events from `origin.resume` on, in commit order. One is
  /// left out only if it is confirmed or safely set aside. Second-hand messages are no part of the run.
  virtual void follow(const Origin& /*origin*/) {}

  [[nodiscard]] virtual std::vector<SinkCounter> counters() const { return {}; }

  /// Starts sending whatever publish() has gathered.
  virtual void flush(Instant now) = 0;

  virtual void watch(Wait& wait) const = 0;

  /// Why messages cannot flow; empty if they can.
  [[nodiscard]] virtual std::string stall_cause() const = 0;

  /// The name or address by which it last reached the server that takes such a message.
  [[nodiscard]] virtual std::string host(const Message& /*message*/) const { return {}; }

  /// Whether outcomes can still be expected.
  [[nodiscard]] virtual bool connected() const = 0;
};

}  // namespace outbox
