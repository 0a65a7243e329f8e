#include "cdc/source/session.h"

#include <algorithm>

namespace outbox {
namespace {

/// A record can wait for an audit, and that for any open transaction. Events must not.
constexpr Duration kLongestWaitForARecord = 2s;

}  // namespace

SourceItem Session::next() {
  if (withheld_ && doubted_transaction()) return NothingYet{};
  auto item = take_next();
  if (!is_trusted(item)) {
    withheld_ = std::move(item);
    item = NothingYet{};
  }
  return item;
}

SourceItem Session::take_next() {
  if (withheld_) return *std::exchange(withheld_, {});
  return parts_.catch_up ? next_from_history() : parts_.reader->next();
}

// The live stream may hear no position that it has not reached itself.
SourceItem Session::next_from_history() {
  auto item = parts_.catch_up->next();
  const auto end = parts_.catch_up->end();
  if (auto* checkpoint = std::get_if<Checkpoint>(&item)) checkpoint->lsn = std::min(checkpoint->lsn, end);
  if (!std::holds_alternative<Exhausted>(item)) return item;
  parts_.catch_up.reset();
  return Checkpoint{end};
}

bool Session::is_trusted(const SourceItem& item) {
  const auto* event = std::get_if<Event>(&item);
  if (event == nullptr) return true;
  if (parts_.catalog_guard) return parts_.catalog_guard->admits(event->transaction->xid);
  return !event->from_table || parts_.needed_columns.empty() || has_needed_columns(event->row);
}

// In the stream, a column that a new column list leaves out looks just like one that was dropped or not yet added.
bool Session::has_needed_columns(const Row& row) {
  auto& trusted = trusted_layouts_[row.table];
  if (row.layout == trusted) return true;
  const auto is_there = [&](const std::string& name) {
    return std::ranges::count(*row.layout, name, &Column::name) > 0;
  };
  if (!std::ranges::all_of(parts_.needed_columns[row.table], is_there)) return false;
  trusted = row.layout;
  return true;
}

std::optional<std::uint32_t> Session::doubted_transaction() const {
  if (!withheld_ || parts_.catalog_guard) return std::nullopt;
  const auto& event = std::get<Event>(*withheld_);
  if (event.row.layout == trusted_layouts_.at(event.row.table)) return std::nullopt;
  return event.transaction->xid;
}

Lsn Session::record(Instant now, const Position& settled) {
  if (!parts_.pacer) return settled.lsn;
  auto& pacer = *parts_.pacer;
  try {
    if (writing_.finished()) pacer.written(writing_.take(), now);
  } catch (const Error& error) {
    pacer.failed(error, now);
  }
  if (const auto position = pacer.next_write(settled, now))
    writing_.start([writer = parts_.writer, position] { return writer->write(*position); });
  return pacer.reportable();
}

void Session::report(Instant now, const Position& settled) {
  if (parts_.catch_up) parts_.catch_up->report(now, {});  // only a sign of life
  // A new stream repeats what is unsettled or unrecorded, so one that has paused first waits until nothing is.
  const auto paused_after = parts_.reader->paused_after();
  const bool is_done = paused_after && settled.lsn >= *paused_after;
  if (is_done && parts_.pacer) parts_.pacer->hurry();
  const auto position = record(now, settled);
  if (is_done) reopen_by_ = std::min(reopen_by_, now + kLongestWaitForARecord);
  const bool is_recording = parts_.pacer && !parts_.pacer->has_finished() && now < reopen_by_;
  if (!is_done || is_recording) return parts_.reader->report(now, position);
  parts_.reader->report_now(now, position);
  throw Error{Fault::outdated, std::string{parts_.reader->why_paused()}};
}

bool Session::report_finally(Instant now, const Position& settled) {
  if (parts_.pacer) parts_.pacer->hurry();
  const auto position = record(now, settled);
  if (parts_.pacer && !parts_.pacer->has_finished()) return false;
  parts_.reader->report_now(now, position);
  return true;
}

void Session::watch(Wait& wait, bool wants_more) const {
  if (parts_.pacer) parts_.pacer->watch(wait);
  const bool is_looking = parts_.catalog_guard && parts_.catalog_guard->is_looking();
  const bool reads = wants_more && !doubted_transaction() && !is_looking;
  if (reads && withheld_) wait.not_at_all();
  if (parts_.catch_up) parts_.catch_up->watch(wait, reads);
  parts_.reader->watch(wait, reads && !parts_.catch_up);
}

// While it catches up nothing is recorded, so a stop should finish the open transaction.
Recording Session::recording() const {
  const auto& pacer = parts_.pacer;
  return pacer ? Recording{!parts_.catch_up, pacer->waiting_since(), !pacer->has_recorded(), pacer->trouble()}
               : Recording{};
}

}  // namespace outbox
