#include "cdc/slot/history.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/suggestion.h"
#include "base/text.h"
#include "cdc/catalog/tables.h"
#include "cdc/catalog/wal_sender.h"
#include "cdc/record/slot_record.h"
#include "cdc/record/time_marks.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

/// An advance decodes what it passes, at about a second for this much, and loses its work if it times out.
constexpr Bytes kLongestAdvance = mebibytes(1024);
constexpr int kMostAdvancesAtOnce = 4;
constexpr std::string_view kHistorySuffix = "_history";

}  // namespace

std::string history_slot_name(const std::string& slot) {
  const auto name = slot + std::string{kHistorySuffix};
  return name.size() <= 63 ? name : "";
}

std::optional<Slot> find_history(PgConnection& sql, const std::string& slot) {
  auto history = find_slot(sql, history_slot_name(slot));
  return history && history->in_this_database && !find_record(sql, history->name) ? history : std::nullopt;
}

bool history_reaches(PgConnection& sql, const std::string& slot, Lsn position) {
  const auto history = find_history(sql, slot);
  const auto record = find_record(sql, slot);
  return history && !history->lost && history->confirmed != Lsn{} &&
         std::max(history->confirmed, record ? record->complete_from : Lsn{}) <= position;
}

void require_not_a_history(PgConnection& sql, const std::string& slot) {
  if (!slot.ends_with(kHistorySuffix)) return;
  const auto owner = slot.substr(0, slot.size() - kHistorySuffix.size());
  if (!find_history(sql, owner) || !(find_slot(sql, owner) || find_record(sql, owner))) return;
  throw Error{Fault::config, fmt::format("slot {} keeps the history of slot {}, whose relay moves it", slot, owner),
              "give --slot another name"};
}

Error missing_history(PgConnection& sql, const std::string& slot) {
  if (const auto name = history_slot_name(slot); find_slot(sql, name)) {
    return {Fault::config, fmt::format("slot {} has another use", name),
            "do without history with --history 0, or move one of the two to a new --slot"};
  }
  return {Fault::config, fmt::format("there is no slot {}_history", slot),
          "make it with " + suggest("init") + ", or do without with --history 0"};
}

std::string copy_as_history_sql(const std::string& slot) {
  return fmt::format("pg_copy_logical_replication_slot({}, {}, false)", quote_text(slot),
                     quote_text(history_slot_name(slot)));
}

void complete_new_history(PgConnection& sql, const Slot& live) {
  if (live.failover) enable_failover(sql, history_slot_name(live.name));  // a copy loses the flag
}

void keep_history(PgConnection& sql, const Slot& live, Bytes size) {
  const auto history = find_history(sql, live.name);
  // Only `init` makes it: it retains WAL, which the administrator has to agree to.
  if (!history) {
    if (size == Bytes{}) return;
    throw missing_history(sql, live.name);
  }
  // An invalidated slot can never be read again, so nothing more is lost by replacing it.
  if (history->lost) {
    drop_slot(sql, history->name);
    sql.query("SELECT " + copy_as_history_sql(live.name));
    complete_new_history(sql, live);
    mark_time(sql, live.name);
    log::warning("{}, so history starts afresh at LSN {}", history->describe_invalidation(), live.confirmed.str());
    return;
  }
  // Even an advance to the slot's own position has a use: it frees the WAL that the last one left behind, and keeps
  // the slot from counting as idle.
  auto position = history->confirmed;
  const auto target = std::max(position, live.confirmed.before(size));
  // The advance would wait for that standby, and hold up the checks that report it.
  if (history->failover && standby_without(sql, target)) return;
  int advances = 0;
  do {
    position = std::min(target, Lsn{position.offset() + kLongestAdvance.count});
    sql.query("SELECT pg_replication_slot_advance($1, $2)", {history->name, position.str()});
  } while (position < target && ++advances < kMostAdvancesAtOnce);
}

std::optional<Error> risk_to_history(PgConnection& sql, Bytes size) {
  if (size == Bytes{}) return std::nullopt;
  const auto cap = parse_integer<std::uint64_t>(server_setting(sql, "max_slot_wal_keep_size"));  // -1 is no cap
  if (cap && mebibytes(*cap) <= size) {
    return Error{Fault::config,
                 fmt::format("max_slot_wal_keep_size is {}, so PostgreSQL will invalidate a history of {}",
                             describe(mebibytes(*cap)), describe(size)),
                 "raise it, or lower --history"};
  }
  // Before these releases, advancing a slot could release catalog rows that decoding from it still needs.
  constexpr std::array kFirstSafeMinors{140018, 150013, 160009, 170005};
  for (const int safe : kFirstSafeMinors) {
    if (sql.server_version() / 10000 != safe / 10000 || sql.server_version() >= safe) continue;
    return Error{Fault::config,
                 "this minor version of PostgreSQL can let VACUUM remove catalog rows that history needs",
                 fmt::format("upgrade to {}.{} or later", safe / 10000, safe % 10000)};
  }
  return std::nullopt;
}

}  // namespace outbox
