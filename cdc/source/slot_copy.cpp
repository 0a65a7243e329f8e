#include "cdc/source/slot_copy.h"

#include <fmt/core.h>

#include "cdc/source/slot_reader.h"

namespace outbox {
namespace {

/// Reads a copy of `slot` until `found` says so or the range ends. Leaves no slot behind when it returns.
void search(PgConnection& sql, const Capture& capture, const std::string& slot, StreamRange range,
            const std::function<bool(const SlotReader&, const SourceItem&)>& found) {
  SlotCopy copy{sql, slot};
  range.start = std::max(range.start, copy.position);
  auto reader = std::make_unique<SlotReader>(std::move(copy.replication), copy.name, capture.plugin,
                                             decoder_config(sql, capture), range);
  const auto deadline = Clock::now() + sql.timeout();
  Lsn passed;
  for (auto item = reader->next(); !found(*reader, item) && !std::holds_alternative<Exhausted>(item);
       item = reader->next()) {
    if (Clock::now() > deadline) {
      throw Error{Fault::temporary, fmt::format("reading slot {} took over {}", slot, describe(sql.timeout())),
                  "allow longer with --timeout"};
    }
    if (const auto* checkpoint = std::get_if<Checkpoint>(&item)) passed = checkpoint->lsn;
    if (!std::holds_alternative<NothingYet>(item)) continue;
    Wait wait;
    wait.until(deadline);
    reader->watch(wait, true);
    wait.sleep();
    // A reader that confirms nothing would hold up a shutdown of the server. Only the copy moves.
    reader->report(Clock::now(), passed);
  }
  reader.reset();
  // The server drops the copy a moment after its connection ends, and the next command may need the room.
  await_slot(sql, copy.name, [](const Slot&) { return false; }, Clock::now() + 2s);
}

}  // namespace

// The copy is made on the connection that will read it, because a temporary slot belongs to its session.
SlotCopy::SlotCopy(const PgConnection& sql, const std::string& original)
    : replication(std::make_unique<PgConnection>(sql.server(), PgConnection::Mode::replication)),
      name(fmt::format("outbox_relay_copy_{}", replication->backend_pid())),
      position(replication
                   ->query(fmt::format("SELECT lsn FROM pg_copy_logical_replication_slot({}, {}, true)",
                                       quote_text(original), quote_text(name)))
                   .lsn("lsn")) {}

std::optional<Timestamp> first_commit_time(PgConnection& sql, const Capture& capture, const std::string& slot,
                                           Lsn start) {
  const auto flushed = sql.query("SELECT pg_current_wal_flush_lsn() AS position").lsn("position");
  std::optional<Timestamp> time;
  // The stream would wait for a commit that may never come.
  if (start >= flushed) return time;
  search(sql, capture, slot, {.start = start, .end = flushed}, [&](const SlotReader& reader, const SourceItem&) {
    time = reader.first_commit_time();
    return time.has_value();
  });
  return time;
}

bool has_undelivered_events(PgConnection& sql, const Capture& capture, const std::string& slot, const Position& settled,
                            Lsn end) {
  bool any = false;
  search(sql, capture, slot, {.start = settled.lsn, .end = end, .settled = settled.latest},
         [&](const SlotReader&, const SourceItem& item) {
           any = std::holds_alternative<Event>(item);
           return any;
         });
  return any;
}

std::int64_t count_undelivered_rows(PgConnection& sql, const Capture& capture, const Slot& slot) {
  std::ignore = emit_marker(sql);  // its commit flushes the asynchronous ones before it
  const auto end = sql.query("SELECT pg_current_wal_flush_lsn() AS lsn").lsn("lsn");
  std::int64_t rows = 0;
  search(sql, capture, slot.name, {.start = slot.confirmed, .end = end},
         [&](const SlotReader&, const SourceItem& item) {
           const auto* event = std::get_if<Event>(&item);
           if (event != nullptr && event->from_table) ++rows;
           return false;
         });
  return rows;
}

}  // namespace outbox
