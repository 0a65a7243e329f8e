#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "base/position.h"
#include "cdc/admin/event_traces.h"
#include "relay/mapping/mapping.h"

namespace outbox {

/// What is known of one event.
struct Story {
  std::string id;
  std::string table;                       ///< Empty unless the slot's messages name their table.
  std::optional<std::string> routing_key;  ///< Nothing if it has none, or its row is gone.
  std::optional<Transaction> transaction;
  std::uint64_t ordinal = 0;
  std::string state = "unknown";
  std::optional<Timestamp> since;
  std::optional<Timestamp> due_at;
  std::string reason;
};

/// What the slot's record says, by which an event that is in the WAL is judged.
struct SlotProgress {
  Position settled;
  Lsn accounted_from;
  std::string why_waiting;
  bool has_gap = false;  ///< Then no relay sends what is not settled, and one may have done so.
};

/// Puts the traces of the events that were asked for together. It does no I/O.
///
/// The traces have to be read in the order of these functions, and the settled position before the events that are set
/// aside. An event that is settled by then is among those or the discards, unless it was delivered.
class Stories {
 public:
  /// An event has to have one of the `ids`, if any are given, as that of its message or its row.
  Stories(Mapping& mapping, const OutboxTables& tables, std::vector<std::string> ids)
      : mapping_(mapping), tables_(tables), ids_(std::move(ids)) {}

  void add_row(const Event& event);
  void add_set_aside(const Event& event, const EventNote& note);
  void add_note(const EventNote& note);
  void set_progress(SlotProgress progress) { progress_ = std::move(progress); }
  void add_from_wal(const Event& event);

  /// In commit order, after those whose commit is unknown. `not_in_wal` completes "it is not in".
  [[nodiscard]] std::vector<Story> finish(const std::string& not_in_wal) &&;

 private:
  /// LSNs recur in a restored database. An event that a backfill has set aside has no commit, and goes by its id.
  using Key = std::tuple<Timestamp, Lsn, std::uint64_t, std::string>;

  [[nodiscard]] static Key key_of(const std::optional<Transaction>& transaction, std::uint64_t ordinal,
                                  const std::string& id);
  /// Whether `id` is one of those, and notes that it has been answered.
  bool answers(const std::string& id);
  [[nodiscard]] std::optional<Story> begin_story(const Event& event, const std::string& stored_id = {});
  void judge_by_progress(const Event& event, Story& story);

  Mapping& mapping_;
  const OutboxTables& tables_;
  std::vector<std::string> ids_;
  std::set<std::string> answered_;
  SlotProgress progress_;
  std::map<std::string, Story> rows_;  ///< By id.
  std::map<Key, Story> stories_;
  std::map<Key, EventNote>
      notes_;  ///< All of the slot's, since an entry's id and fields can differ from those that were asked for.
};

}  // namespace outbox
