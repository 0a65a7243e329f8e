#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cdc/admin/status.h"
#include "cdc/slot/position_check.h"
#include "cdc/slot/requirements.h"
#include "cdc/store/set_aside.h"
#include "cli/verbs/verbs.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

using Json = nlohmann::ordered_json;

struct SlotReport {
  Slot slot;
  Reach reach;
  std::optional<PositionRecord> record;
  std::optional<StallReport> stall;
  std::optional<StallReport> slowdown;
  SetAsideReport set_aside;
};

Json lsn_or_null(Lsn lsn) { return lsn == Lsn{} ? Json{} : Json(lsn.str()); }

Lsn recorded_lsn(const std::optional<PositionRecord>& record) {
  return record && record->lineage != Lineage::foreign ? record->position.lsn : Lsn{};
}

void print_json(const SlotReport& all) {
  const auto& [slot, reach, record, stall, slowdown, set_aside] = all;
  const Json report{{"slot", slot.name},
                    {"plugin", slot.plugin},
                    {"active", slot.holder_pid != 0},
                    {"holder", slot.holder_pid != 0 ? Json(slot.holder) : Json{}},
                    {"stall_cause", stall ? Json(stall->cause) : Json{}},
                    {"stalled_since", stall && stall->since ? Json(format_time(*stall->since)) : Json{}},
                    {"held_message_id", stall && !stall->held_id.empty() ? Json(stall->held_id) : Json{}},
                    {"slow_cause", slowdown ? Json(slowdown->cause) : Json{}},
                    {"parked_messages", set_aside.parked},
                    {"deferred_messages", set_aside.deferred},
                    {"scheduled_messages", set_aside.scheduled},
                    {"waiting_messages", set_aside.waiting},
                    {"waiting_keys", set_aside.waiting_keys},
                    {"waiting_since", set_aside.waiting_since ? Json(format_time(*set_aside.waiting_since)) : Json{}},
                    {"blocking_message_id", set_aside.blocking_id.empty() ? Json{} : Json(set_aside.blocking_id)},
                    {"confirmed_lsn", lsn_or_null(slot.confirmed)},
                    {"recorded_lsn", lsn_or_null(recorded_lsn(record))},
                    {"armed", record.has_value()},
                    {"server_lsn", slot.server_position.str()},
                    {"lag_bytes", slot.lag().count},
                    {"retained_bytes", slot.retained().count},
                    {"wal_status", slot.wal_status},
                    {"safe_wal_bytes", slot.safe_wal ? Json(slot.safe_wal->count) : Json{}},
                    {"history_bytes", reach.history_retains.count},
                    {"earliest_replay_lsn", lsn_or_null(reach.lsn)},
                    {"earliest_replay_time", reach.time ? Json(format_time(*reach.time)) : Json{}}};
  fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
}

void print_text(const SlotReport& all) {
  const auto& [slot, reach, record, stall, slowdown, set_aside] = all;
  const auto line = [](std::string_view label, const std::string& value) {
    say(fmt::format("{:<18}{}", label, value));
  };
  line("slot", fmt::format("{} ({})", slot.name, slot.plugin));
  line("held by", slot.holder_pid != 0 ? slot.holder : "nobody");
  if (stall) line("stalled", (stall->since ? "since " + format_time(*stall->since) + ": " : "") + stall->cause);
  if (slowdown) line("slow", "since " + format_time(*slowdown->since) + ": " + slowdown->cause);
  for (const auto kind : {SetAsideKind::parked, SetAsideKind::deferred, SetAsideKind::scheduled})
    line(name_of(kind), std::to_string(set_aside.count(kind)));
  if (set_aside.waiting > 0) line("waiting", set_aside.describe_waiting());
  line("confirmed LSN", slot.confirmed.str());
  line("recorded LSN", recorded_lsn(record) == Lsn{} ? "none" : recorded_lsn(record).str());
  line("lag", describe(slot.lag()));
  line("retained WAL", fmt::format("{} ({}{})", describe(slot.retained()), slot.wal_status,
                                   slot.safe_wal ? ", " + describe(*slot.safe_wal) + " left before invalidation" : ""));
  line("history retains", describe(reach.history_retains));
  line("earliest replay",
       reach.lsn == Lsn{} ? "none" : reach.lsn.str() + (reach.time ? " at " + format_time(*reach.time) : ""));
}

}  // namespace

int status(const Settings& settings) {
  if (settings.all) return status_of_all(settings);
  PgConnection sql{settings.postgres};
  // An invalidated slot is shown before it is refused.
  if (const auto slot = find_slot(sql, settings.slot)) {
    require_own_kind(sql, *slot);
    SlotReport report{.slot = *slot,
                      .reach = find_reach(sql, settings.capture()),
                      .record = find_position(sql, slot->name),
                      .stall = find_stall(sql, *slot),
                      .set_aside = report_set_aside(sql, slot->name)};
    if (report.stall && report.stall->only_slows) report.slowdown = std::exchange(report.stall, {});
    (settings.json ? print_json : print_text)(report);
  }
  const auto check = require_unmoved(sql, require_slot(sql, settings.slot), settings.store_needs().sets_aside);
  if (check.concern) log::warning("{}", check.concern->what());
  return 0;
}

}  // namespace outbox
