#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/key_set.h"
#include "publisher/stream/protocol.h"
#include "publisher/stream/stamp.h"

// Finding out what a stream already holds, before a run of events is published to it.
namespace outbox::stream {

/// One chunk of the stream.
struct Page {
  Offset first_offset = 0;
  Timestamp written_at;  ///< By the broker's clock.
  std::vector<Stamp> stamps;
};

/// What a survey asks of the stream's leader. Each call blocks, and throws Error if the leader is no longer the one
/// that the connection first met.
class Leader {
 public:
  virtual ~Leader() = default;

  /// The highest id that it has seen under that name, or 0. After a crash it may lack the messages that had the last.
  [[nodiscard]] virtual PublishingId sequence_of(const std::string& name) = 0;
  /// The connection's numbered messages go under that name from now on.
  virtual void publish_as(const std::string& name) = 0;
  /// Returns once readers can see what was written under that name. It must have a sequence.
  virtual void await_replication() = 0;

  /// Nothing if there is no message to be read.
  [[nodiscard]] virtual std::optional<Offset> first_offset() = 0;
  /// The last that is written, once it is replicated. There must be one.
  [[nodiscard]] virtual Page last_page() = 0;
  /// From the page that holds `from`, up to the last that starts before `end`. `end` is not beyond the last page.
  virtual void read(Offset from, Offset end, const std::function<void(const Page&)>& on_page) = 0;
};

/// The events that were seen in the stream.
class Evidence {
 public:
  void add(const Stamp& stamp);
  [[nodiscard]] bool contains(const Stamp& stamp) const;
  /// Whether it has nothing from this event on.
  [[nodiscard]] bool ends_before(const Stamp& stamp) const { return furthest_ < stamp.place(); }

 private:
  KeySet hashes_;
  std::pair<Lsn, std::uint64_t> furthest_;
};

/// Where the database left a timeline, at a failover or a recovery.
struct Fork {
  std::string name_prefix;
  PublishingId last_id = 0;  ///< The database does not have the events with higher ids.
};

struct Question {
  Stamp first;              ///< The event that the run starts with.
  std::string name_prefix;  ///< A publisher's name is this and a generation.
  unsigned least_generation = 0;
  PublishingId reached_id = 0;  ///< The run has yet to meet the events with higher ids.
  std::vector<Fork> forks;      ///< The newest first.
  std::optional<Lsn> last_fork;
  Timestamp names_known_since;
  std::vector<std::string> earlier_prefixes;  ///< Those that the name had in the server's earlier runs.
};

struct Survey {
  unsigned generation = 0;        ///< Of the name that was taken.
  PublishingId sequence = 0;      ///< The broker would drop an id up to this, whether or not it has the message.
  Evidence stored;                ///< From the run's first event on.
  std::optional<Stamp> tail;      ///< The slot's last message, unless that lies too far back to matter.
  bool goes_past_a_fork = false;  ///< Then the database lacks the tail, wherever the run starts.
};

/// Takes the newest generation of the name, and reads the stream backwards as far as the run's first event.
[[nodiscard]] Survey survey(Leader& leader, const Question& question);

}  // namespace outbox::stream
