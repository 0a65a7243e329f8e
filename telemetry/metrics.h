#pragma once

#include <array>
#include <optional>
#include <string>

#include "telemetry/progress.h"

namespace outbox {

struct LatencyHistogram {
  static constexpr std::array kBoundsInSeconds{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                               0.25,  0.5,    1.0,   2.5,  10.0,  60.0, 600.0};

  void observe(std::chrono::duration<double> latency);

  std::array<std::uint64_t, kBoundsInSeconds.size() + 1> counts{};  ///< For each bucket alone.
  double sum_in_seconds = 0;
};

/// What the active relay last read from the catalog.
struct SlotFigures {
  Bytes lag;
  Bytes retained;
  Bytes history_retained;
  std::optional<Bytes> safe_wal;  ///< Unset if there is no cap.
  std::size_t unrelayed_tables = 0;
};

/// The labels of every metric. They come from the settings, so all the relays of a slot have the same from their start.
struct SlotPlace {
  std::string slot;
  std::string database;
  std::string database_host;
};

/// What is being relayed. Until the database has been asked, the table is as the settings spell it and there is no
/// plugin.
struct Subject {
  std::string table;
  std::string plugin;
};

/// All that the relay shows of itself at one moment.
struct Snapshot {
  SlotPlace place;
  Subject subject;
  std::string destination;  ///< The kind of server.
  Progress progress;
  LatencyHistogram commit_to_confirm;
  std::optional<SlotFigures> slot;
  std::uint64_t spans_dropped = 0;
  std::string failure;  ///< Set once the relay has given up.

  [[nodiscard]] std::string_view state() const;
  /// Why events cannot flow; empty if they can, or if this is a standby that could take over.
  [[nodiscard]] std::string why_not_ready() const;
};

/// In Prometheus's text format.
[[nodiscard]] std::string render_metrics(const Snapshot& snapshot, Timestamp now);

}  // namespace outbox
