#include "cdc/admin/check.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggestion.h"
#include "base/text.h"
#include "cdc/catalog/wal_sender.h"
#include "cdc/record/schema.h"
#include "cdc/record/stall_record.h"
#include "cdc/slot/history.h"
#include "cdc/slot/position_check.h"
#include "cdc/source/slot_copy.h"
#include "cdc/store/set_aside.h"
#include "cdc/warnings/failover.h"
#include "cdc/warnings/warnings.h"

namespace outbox {
namespace {

/// Copying a slot loads its plugin, and works while a relay holds the original.
std::string check_plugin(PgConnection& sql, const Slot& slot) {
  try {
    const auto name = SlotCopy{sql, slot.name}.name;
    await_slot(sql, name, [](const Slot&) { return false; }, Clock::now() + 2s);
    return "the server loads " + slot.plugin;
  } catch (const Error& error) {
    // The finding free_slots reports that.
    if (error.sqlstate() == "53400") return "not tried, for want of a free slot";
    throw plugin_refusal(plugin_of(slot), error).value_or(error);
  }
}

/// They follow those on the outbox only when `init` runs.
void check_schema_privileges(PgConnection& sql, Finding& finding) {
  if (!has_schema(sql) || !sql.holds("has_function_privilege('outbox_relay.privilege_changes()', 'EXECUTE')")) return;
  const auto changes = sql.query("SELECT outbox_relay.privilege_changes() AS change LIMIT 1");
  if (changes.empty()) return;
  finding = {"schema", Finding::Status::warning,
             "its privileges do not follow the outbox's, and need " + changes.text("change"),
             fmt::format("run {} as the schema's owner or a superuser", suggest("init --only postgres"))};
}

void check_recorded_position(PgConnection& sql, const Slot& slot, bool parks, Findings& findings) {
  std::optional<Error> concern;
  examine(findings, "position", [&] {
    const auto check = require_unmoved(sql, slot, parks);
    concern = check.concern;
    if (check.record) return "recorded at LSN " + check.record->position.lsn.str();
    if (has_schema(sql) || sql.holds("has_database_privilege(current_database(), 'CREATE')"))
      return std::string{"none is recorded yet, and the first relay will record it"};
    throw Error{Fault::config, fmt::format("slot {} has no record, and this role may not make one", slot.name),
                fmt::format("run {} as an administrator", suggest("init --only postgres"))};
  });
  if (concern) findings.back() = {"position", Finding::Status::warning, concern->cause(), concern->remedy()};
}

/// What only the running relay knows of is a warning, so that `check` does not block the rollout that mends it.
void check_stream(PgConnection& sql, const Slot& slot, Findings& findings) {
  std::optional<StallReport> stall;
  examine(findings, "stream", [&] {
    if (const auto cause = find_server_stall(sql, slot)) throw Error{*cause};
    stall = find_recorded_stall(sql, slot.name);
    return "nothing is known to hold events up";
  });
  if (!stall) return;
  if (stall->only_slows) {
    const auto remedy = stall->cause.find("; ");
    findings.push_back({"pace", Finding::Status::warning,
                        fmt::format("since {}, {}", format_time(*stall->since), stall->cause.substr(0, remedy)),
                        stall->cause.substr(remedy + 2)});
    return;
  }
  findings.back() = {"stream", Finding::Status::warning,
                     fmt::format("events have not flowed since {}: {}", format_time(*stall->since), stall->cause),
                     "mend that cause, and the relay goes on by itself"};
}

/// It fails only after a while, so that `check` can come between `init` and `run`, or during a takeover.
void check_reader(PgConnection& sql, const Slot& slot, const Capture& capture, Findings& findings) {
  const auto flow = std::ranges::find(findings, "stream", &Finding::check);
  if (slot.holder_pid != 0 || flow->status != Finding::Status::ok) return;
  try {
    const auto settled = check_position(sql, slot, false).resume_point(slot.confirmed, capture.record.message_prefix);
    const auto server = sql.query("SELECT pg_current_wal_flush_lsn() AS lsn, now()");
    if (settled.lsn >= server.lsn("lsn")) return;
    const auto first = find_undelivered_event(sql, capture, slot.name, settled, server.lsn("lsn"));
    if (!first) return;
    const bool is_long =
        parse_time(server.text("now")).value().time - first->commit_time >= std::min<Duration>(sql.timeout(), 10s);
    *flow = {"stream", is_long ? Finding::Status::failed : Finding::Status::warning,
             fmt::format("events have waited since {}, and no relay reads slot {}", format_time(first->commit_time),
                         slot.name),
             "start the relay; if it is running, its log and /readyz say why it has failed", Fault::temporary};
  } catch (const Error& error) {
    if (sql.broken()) throw;
    *flow = {"stream", Finding::Status::warning,
             fmt::format("no relay reads slot {}, and whether events wait is unknown: {}", slot.name, error.cause()),
             "start the relay"};
  }
}

void check_set_aside(PgConnection& sql, const std::string& slot, Findings& findings) {
  std::optional<SetAsideReport> report;
  for (const auto kind : {SetAsideKind::parked, SetAsideKind::deferred}) {
    const auto test = [&] {
      if (!report) report = report_set_aside(sql, slot);
      if (report->count(kind) == 0) return "none";
      throw Error{Fault::config, fmt::format("{} events are {}", report->count(kind), name_of(kind)),
                  suggest_listing(kind) + " shows why; see docs/parking.md"};
    };
    examine(findings, name_of(kind), test, Finding::Status::warning);
  }
  if (!report || report->waiting == 0) return;
  findings.push_back({"waiting", Finding::Status::warning, report->describe_waiting(),
                      "they follow by themselves once that is delivered or discarded; see docs/parking.md"});
}

void check_capture(PgConnection& sql, const CaptureConfig& config, const CleanupConfig& cleanup,
                   const std::optional<Slot>& slot, Findings& findings) {
  std::optional<CapturedTables> tables;
  std::optional<Capture> capture;
  examine(findings, "table", [&] {
    tables = require_tables(sql, slot ? config : config.choosing(TableChoice::preview));
    if (const auto objection = slot ? objection_to(plugin_of(*slot), sql, *tables) : std::nullopt)
      throw Error{*objection};
    const auto lines = describe_mappings(*tables);
    if (lines.empty()) return std::string{"none"};
    return tables->front().outbox.label.empty() ? fmt::format("{}: {}", tables->front().table.name.str(), lines.front())
                                                : join(lines, ". ");
  });
  // A table that is missing or unlogged may be a gap as well, which only its record can tell.
  if (slot && (findings.back().status == Finding::Status::ok || find_record(sql, config.slot))) {
    examine(findings, "publication", [&] {
      capture = require_capture(sql, config, plugin_of(*slot));
      require_no_missed_rows(sql, *capture, slot->name);
      return capture->plugin == Plugin::pgoutput ? config.publication + " sends the inserts"
                                                 : "wal2json needs none, and leaves out no row";
    });
  }
  if (capture && findings.back().status == Finding::Status::ok) check_reader(sql, *slot, *capture, findings);
  if (capture) add_unrelayed(sql, config, *capture, findings);
  if (tables) {
    std::ranges::move(table_warnings(sql, *tables), std::back_inserter(findings));
    examine(findings, "privileges", [&] {
      require_cleanup(sql, cleanup, *tables);
      return "enough for these settings";
    });
  }
  if (capture) {
    examine(
        findings, "ids",
        [&] {
          if (const auto risk = risk_to_ids(*capture)) throw Error{*risk};
          return "no two events get the same id from this relay's settings";
        },
        Finding::Status::warning);
  }
}

}  // namespace

void check_database(const PostgresAddress& address, const CaptureConfig& config, const StoreNeeds& store, Bytes history,
                    Findings& findings) {
  std::optional<PgConnection> connection;
  const bool connected = examine(findings, "postgres", [&] {
    const auto version = connection.emplace(address).server_version();
    return fmt::format("logged in to PostgreSQL {}.{}", version / 10000, version % 10000);
  });
  // A check is left out when one that it depends on has failed, so that each finding has a cause of its own.
  if (!connected) return;
  auto& sql = *connection;

  const bool logical = examine(findings, "wal_level", [&] {
    require_logical_wal(sql);
    return "logical";
  });
  const bool may_replicate = examine(findings, "replication", [&] {
    require_replication_role(sql);
    return "the role can open a replication connection";
  });
  const bool knows_schema = examine(findings, "schema", [&] {
    return has_schema(sql) ? "outbox_relay has this release's version" : "there is no schema outbox_relay yet";
  });
  if (!knows_schema) return;
  check_schema_privileges(sql, findings.back());
  std::optional<Slot> slot;
  examine(findings, "slot", [&] {
    if (!logical)
      throw Error{Fault::config, "there can be no slot at this wal_level", "raise it, then run " + suggest("init")};
    require_not_a_history(sql, config.slot);
    slot = require_slot(sql, config.slot);
    return fmt::format("{} is {} behind, and {}", slot->name, describe(slot->lag()),
                       slot->holder_pid == 0 ? "free" : "held by " + slot->holder);
  });
  if (!slot && point_to_other_slots(sql, config.slot, Fault::config)) return;
  if (slot) check_recorded_position(sql, *slot, store.sets_aside, findings);
  if (slot) check_stream(sql, *slot, findings);
  check_set_aside(sql, config.slot, findings);
  if (slot && may_replicate) examine(findings, "plugin", [&] { return check_plugin(sql, *slot); });

  check_capture(sql, config, store.cleanup, slot, findings);
  add_warnings(sql, config, slot ? &*slot : nullptr, history, findings);
  // Not among the warnings that `run` logs too, since a host that is down would delay its start.
  if (slot) examine(findings, "standbys", [&] { return check_other_hosts(sql, *slot); }, Finding::Status::warning);
}

}  // namespace outbox
