#include "cdc/source/slot_copy.h"

#include <fmt/core.h>

#include "cdc/source/slot_reader.h"

namespace outbox {
namespace {

/// Reads a copy of `slot` until `found` says so or the range ends. Leaves no slot behind when it returns.
void search(PgConnection& sql, DecoderConfig decoder, Plugin plugin, const std::string& slot, StreamRange range,
            const std::function<bool(const SlotReader&, const SourceItem&)>& found) {
  SlotCopy copy{sql, slot};
  range.start = std::max(range.start, copy.position);
  auto reader = std::make_unique<SlotReader>(std::move(copy.replication), copy.name, plugin, std::move(decoder), range);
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

std::optional<TimeMark> first_known_time(PgConnection& sql, const CaptureConfig& config, const Slot& readable,
                                         Lsn start) {
  auto known = first_mark_from(sql, config.slot, start);
  const auto flushed = flushed_lsn(sql);
  const auto end = known ? std::min(known->lsn, flushed) : flushed;
  // The stream would wait for a commit that may never come.
  if (start >= end) return known;
  // Any commit has a time, so the table is left out: it may be one that these settings do not name.
  const auto record = find_record(sql, config.slot);
  const auto publication = record && !record->publication.empty() ? record->publication : config.publication;
  const auto plugin = plugin_of(readable);
  auto decoder = decoder_config(sql, empty_capture(sql, publication, plugin));
  decoder.tells_origins = true;
  search(sql, std::move(decoder), plugin, readable.name, {.start = start, .end = end},
         [&](const SlotReader& reader, const SourceItem&) {
           const auto& commit = reader.last_local_commit();
           if (commit) known = {commit->commit_lsn, commit->commit_time};
           return commit.has_value();
         });
  return known;
}

std::optional<Transaction> find_undelivered_event(PgConnection& sql, const Capture& capture, const std::string& slot,
                                                  const Position& settled, Lsn end) {
  std::optional<Transaction> first;
  search(sql, decoder_config(sql, capture), capture.plugin, slot,
         {.start = settled.lsn, .end = end, .settled = settled.latest}, [&](const SlotReader&, const SourceItem& item) {
           if (const auto* event = std::get_if<Event>(&item)) first = event->transaction;
           return first.has_value();
         });
  return first;
}

std::int64_t count_undelivered_rows(PgConnection& sql, const Capture& capture, const Slot& slot) {
  const auto end = mark_time(sql, slot.name);
  std::int64_t rows = 0;
  search(sql, decoder_config(sql, capture), capture.plugin, slot.name, {.start = slot.confirmed, .end = end},
         [&](const SlotReader&, const SourceItem& item) {
           const auto* event = std::get_if<Event>(&item);
           if (event != nullptr && event->from_table) ++rows;
           return false;
         });
  return rows;
}

}  // namespace outbox
