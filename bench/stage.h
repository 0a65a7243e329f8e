#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>

#include "tests/support/sandbox.h"

namespace outbox::bench {

using test::Strings;

inline const std::array<std::string, 2> kPlugins{"pgoutput", "wal2json"};

struct Cost {
  double seconds = 0;
  double cpu_seconds = 0;
  double peak_mebibytes = 0;
};

/// Times `work`, and the CPU of the calling thread.
[[nodiscard]] Cost measure(const std::function<void()>& work);

struct Backlog {
  int events = 0;
  int payload_bytes = 250;
  int events_per_transaction = 100;
  int other_rows_per_event = 0;  ///< Written to another table in the same transactions.
  bool bytea = false;
  std::string aggregate_id = "n";  ///< In SQL, for the event n.
};

/// Private servers that sync to disk, and a backlog that can be read any number of times.
class Stage : public test::Sandbox {
 public:
  Stage();

  /// Replaces the table's rows. They wait in one slot for each plugin, named after it.
  void write(const Backlog& backlog);
  /// Replaces the slots with one that `init` makes with these flags, and its copy named after the plugin.
  void init_afresh(const std::string& plugin_name, const Strings& flags);
  /// Makes the slot that the next reader uses, as a copy of that plugin's.
  void rewind(const std::string& plugin_name);

  /// Replaces the queue "bench" with an empty one of this type.
  void reset_queue(const std::string& type);
  /// What sends to "bench" when that is a stream.
  [[nodiscard]] Strings stream_flags() const { return {"--stream-url", broker.stream_url(name), "--stream", "bench"}; }
  /// Empties it. Throws unless it held the backlog, each event once and in order. With `run_length`, that is only the
  /// order within each run of that many events.
  void verify_queue(std::optional<int> run_length = {});

  /// `run --drain` on the backlog, from the start of the process to its end.
  [[nodiscard]] Cost relay(const std::string& plugin_name, const std::string& broker_url, const Strings& flags = {});

  [[nodiscard]] int events() const { return events_; }

 private:
  void drop_slots(const std::string& condition);
  void init_without_schema(const Strings& flags);

  Strings tables_;  ///< The flags of init_afresh(), until the next write().
  int events_ = 0;
  bool has_queue_ = false;
};

}  // namespace outbox::bench
