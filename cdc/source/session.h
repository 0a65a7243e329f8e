#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/job.h"
#include "cdc/catalog/slots.h"
#include "cdc/record/stall_record.h"
#include "cdc/source/catalog_guard.h"
#include "cdc/source/slot_reader.h"
#include "cdc/store/position_writer.h"

namespace outbox {

/// A stream that has just been started, with what sets the live one apart from a replay.
struct SessionParts {
  std::unique_ptr<SlotReader> reader;
  std::string slot;
  OutboxTables tables;  ///< See Source.
  /// Runs at every check interval, off the main loop. A gap that it throws stops the relay.
  /// It is told whether it must leave nothing for a later round, as when a row is withheld or the relay stops.
  std::function<void(PgConnection&, const Slot&, bool)> verify;
  /// Runs after verify, if it is set. It deals with its own failures, apart from a broken connection.
  std::function<void(PgConnection&, const Slot&, const Stall&)> chores;

  std::optional<Origin> origin;

  /// A row that lacks one of these is withheld until verify has shown that its publication did not leave it out.
  std::map<TableNumber, std::vector<std::string>> needed_columns;
  std::optional<CatalogGuard> catalog_guard;  ///< Only where there are no column lists.
  /// Events from history that come before those of `reader`, which starts where this one ends.
  std::unique_ptr<SlotReader> catch_up;
  /// Both are set for the live slot, whose position is recorded before it is reported.
  std::optional<RecordPacer> pacer;
  std::shared_ptr<PositionWriter> writer;
};

/// What passes between the pipeline and one open stream: events one way, and positions the other. No call blocks. After
/// an Error it must be dropped.
class Session {
 public:
  explicit Session(SessionParts parts) : parts_(std::move(parts)) {}

  [[nodiscard]] SourceItem next();

  /// Has `settled` recorded when that is due, and reports what is recorded.
  void report(Instant now, const Position& settled);
  /// The same for a stop, on every turn until it gives true: the final position has then been sent.
  [[nodiscard]] bool report_finally(Instant now, const Position& settled);

  void watch(Wait& wait, bool wants_more) const;

  /// The transaction of a row that is withheld. A verify that starts now, and succeeds, has to be followed by
  /// release().
  [[nodiscard]] std::optional<std::uint32_t> doubted_transaction() const;
  void release() {
    const auto& row = std::get<Event>(*withheld_).row;
    trusted_layouts_[row.table] = row.layout;
  }

  [[nodiscard]] bool mid_transaction() const { return current_reader().mid_transaction(); }
  [[nodiscard]] Recording recording() const;
  [[nodiscard]] SessionParts& parts() { return parts_; }
  [[nodiscard]] const SessionParts& parts() const { return parts_; }

 private:
  [[nodiscard]] const SlotReader& current_reader() const { return parts_.catch_up ? *parts_.catch_up : *parts_.reader; }
  [[nodiscard]] SourceItem take_next();
  [[nodiscard]] SourceItem next_from_history();
  [[nodiscard]] bool is_trusted(const SourceItem& item);
  [[nodiscard]] bool has_needed_columns(const Row& row);
  /// Gives the position that the slot may hear.
  [[nodiscard]] Lsn record(Instant now, const Position& settled);

  SessionParts parts_;
  Job<RecordPacer::Written> writing_;
  Instant reopen_by_ = Instant::max();
  std::optional<SourceItem> withheld_;
  std::unordered_map<TableNumber, std::shared_ptr<const Layout>> trusted_layouts_;
};

}  // namespace outbox
