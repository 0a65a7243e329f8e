#include "cdc/warnings/warnings.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggestion.h"
#include "base/text.h"
#include "cdc/catalog/server_advice.h"
#include "cdc/record/schema.h"
#include "cdc/slot/history.h"
#include "cdc/warnings/failover.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

[[noreturn]] void warn(const std::string& cause, const std::string& fix) { throw Error{Fault::config, cause, fix}; }

std::string check_free_slots(PgConnection& sql) {
  const auto free = sql.query(R"(
    SELECT current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots) AS slots,
           current_setting('max_wal_senders')::int - (SELECT count(*) FROM pg_stat_replication) AS senders)");
  for (const auto& [column, setting] : {std::pair{"slots", "max_replication_slots"}, {"senders", "max_wal_senders"}}) {
    if (free.number(column) > 0) continue;
    warn(fmt::format("{} is used up, and a replay or an audit needs one more", setting),
         how_to_set(sql, setting, std::to_string(parse_integer<int>(server_setting(sql, setting)).value_or(0) + 4)));
  }
  return fmt::format("{} slots and {} WAL senders are free", free.number("slots"), free.number("senders"));
}

std::string check_retention(PgConnection& sql, const Slot* slot) {
  const auto cap = parse_integer<std::uint64_t>(server_setting(sql, "max_slot_wal_keep_size"));
  // -1 is no cap.
  if (!cap) {
    warn(
        "max_slot_wal_keep_size is unlimited, so a stalled relay can fill the database's disk; it should be a size "
        "that the disk can spare",
        how_to_set(sql, "max_slot_wal_keep_size", "'20GB'"));
  }
  if (slot != nullptr && slot->wal_status == "unreserved") {
    warn(fmt::format("slot {} will be invalidated at the next checkpoint", slot->name),
         "raise the cap now: " + how_to_set(sql, "max_slot_wal_keep_size",
                                            fmt::format("'{}MB'", 2 * (slot->retained().count >> 20U) + 1024)));
  }
  return "slots may retain " + describe(mebibytes(*cap));
}

// History is moved only by the active relay, so the two slots fall idle together and no replay can fill the gap.
std::string check_idle_timeout(PgConnection& sql) {
  const auto seconds = parse_integer<int>(server_setting(sql, "idle_replication_slot_timeout")).value_or(0);
  if (seconds == 0) return "an idle slot is kept";
  warn(fmt::format(
           "idle_replication_slot_timeout is {}, so a longer stop of the relay loses both the slot and its history",
           describe(std::chrono::seconds{seconds})),
       how_to_set(sql, "idle_replication_slot_timeout", "0"));
}

std::string check_history(PgConnection& sql, const std::string& slot, Bytes size) {
  if (const auto risk = risk_to_history(sql, size)) throw Error{*risk};
  if (size == Bytes{}) return "none is kept";
  const auto history = find_history(sql, slot);
  if (!history && find_slot(sql, history_slot_name(slot))) throw missing_history(sql, slot);
  if (!history)
    warn("there is no history to replay", find_slot(sql, slot) ? suggested_command("init") : "first see to the slot");
  if (history->lost)
    warn(history->describe_invalidation() + ", so there is no history to replay", suggested_command("init"));
  return "reaches back to LSN " + history->confirmed.str();
}

std::string check_row_filter(PgConnection& sql, const CaptureConfig& config, const Slot* slot) {
  const auto filters = slot != nullptr && slot->plugin == "pgoutput" ? row_filters(sql, config.publication)
                                                                     : std::map<Oid, std::string>{};
  for (const auto& table : filters.empty() ? CapturedTables{} : list_tables(sql, config)) {
    if (!table.is_read() || !filters.contains(table.table.oid)) continue;
    const auto name = table.table.name.str();
    const auto publication = show_name(config.publication);
    warn(fmt::format("publication {} has a row filter, so only rows of table {} where {} are sent", config.publication,
                     name, filters.at(table.table.oid)),
         fmt::format("unless other relays send the rest: ALTER PUBLICATION {0} DROP TABLE {1}; ALTER PUBLICATION {0} "
                     "ADD TABLE {1}",
                     publication, name));
  }
  return "no row of a relayed table is filtered out";
}

/// Not those that the settings select, or that another slot serves.
std::string check_other_outboxes(PgConnection& sql, const CaptureConfig& config, const Capture& capture,
                                 const Selection& selection) {
  std::string served = "SELECT unnest($2::oid[])";
  if (has_schema(sql)) served += " UNION SELECT table_oid::oid FROM outbox_relay.roster WHERE left_lsn IS NULL";
  const auto rows = sql.query(fmt::format("SELECT relid FROM pg_get_publication_tables($1) EXCEPT ({})", served),
                              {config.publication, oid_array(oids_of(capture.tables))});
  std::vector<Oid> oids;
  oids.reserve(static_cast<std::size_t>(rows.size()));
  for (int row = 0; row < rows.size(); ++row) oids.push_back(static_cast<Oid>(rows.number("relid", row)));
  auto columns = read_columns(sql, oids);
  std::vector<std::string> names;
  for (const auto& [oid, table] : read_tables(sql, oids)) {
    const bool looks_alike =
        lowercase(table.name.name).find("outbox") != std::string::npos || config.looks_like_outbox(columns[oid].layout);
    if (looks_alike && !selection.first_match(table.name)) names.push_back(table.name.str());
  }
  if (names.empty()) return "the publication has no other table that looks like an outbox";
  warn(fmt::format("publication {} also holds {}, which looks like an outbox and is not relayed",
                   cite(config.publication), table_and_more(names.front(), names.size())),
       fmt::format("if it is one, add --table {} to the settings and run init; see docs/tables.md",
                   shell_word(names.front())));
}

std::string check_synchronous_standby(PgConnection& sql) {
  if (!counts_as_synchronous_standby(sql)) return "the relay does not count as one";
  warn(
      "synchronous_standby_names matches the relay, so commits can wait on the destination, deadlock with clean-up, or "
      "pass "
      "with no replica",
      how_to_set(sql, "synchronous_standby_names", "'the replicas, by name'"));
}

std::string check_emitters(PgConnection& sql) {
  if (!sql.holds("EXISTS (SELECT FROM pg_proc WHERE proname = 'pg_logical_emit_message' AND "
                 "has_function_privilege('public', oid, 'EXECUTE'))"))
    return "only chosen roles can write logical messages";
  warn("every role that can connect to the database can write logical messages, and so publish events",
       "revoke pg_logical_emit_message from PUBLIC, and grant it to the role that runs init; see "
       "docs/writing-events.md");
}

// An UPDATE that moves a row to another partition is a delete and an insert in the WAL.
std::optional<Finding> check_partitioning(PgConnection& sql, const MappedTable& table) {
  const auto& mapped = table.mapped;
  for (const auto& column : partitioning_columns(sql, table.table)) {
    const bool has_role = column == mapped.dispatched_at;
    if (std::ranges::count(mapped.sent_flags, column) == 0 || (has_role && mapped.skips_dispatched)) continue;
    const auto kind = std::ranges::find(table.columns.layout, column, &Column::name)->kind;
    const auto skip = "add --skip-dispatched" + (has_role ? "" : " --column " + shell_word("dispatched_at=" + column));
    return Finding{
        "partitioning", Finding::Status::warning,
        fmt::format("the table is partitioned by {}, so an update of that column moves the row, and its event is "
                    "sent again",
                    cite(column)),
        kind == ColumnKind::boolean || kind == ColumnKind::timestamp
            ? "if it marks the rows that are sent, " + skip
            : "stop updating it, or partition by time, or by a boolean mark with --skip-dispatched"};
  }
  return std::nullopt;
}

std::optional<Finding> check_default_mark(PgConnection& sql, const MappedTable& table) {
  const auto& column = table.mapped.dispatched_at;
  const auto found = sql.query(R"(
    SELECT value FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum, pg_get_expr(adbin, adrelid) value
     WHERE adrelid = $1 AND attname = $2 AND value ~* '^true|now|current_|localtime|_timestamp')",
                               {std::to_string(table.table.oid), column});
  if (found.empty()) return std::nullopt;
  return Finding{
      "skipping", Finding::Status::warning,
      fmt::format("column {} has the default {}, so --skip-dispatched passes over every new row that does not set it",
                  cite(column), found.text("value")),
      "leave out --skip-dispatched, or name the real mark with --column dispatched_at=NAME"};
}

}  // namespace

// Tenants have the same faults, so each is named once.
Findings table_warnings(PgConnection& sql, const CapturedTables& tables) {
  struct Shared {
    Finding finding;
    std::string label;
    std::size_t count = 0;
  };
  std::map<std::string, Shared> distinct;
  for (const auto& table : tables) {
    auto own = table.mapped.warnings;
    if (const auto moves = table.is_read() && table.table.partitioned ? check_partitioning(sql, table) : std::nullopt)
      own.push_back(*moves);
    if (const auto skips = table.mapped.skips_dispatched ? check_default_mark(sql, table) : std::nullopt)
      own.push_back(*skips);
    for (const auto& finding : own)
      ++distinct.try_emplace(finding.cause + finding.fix, finding, table.outbox.label).first->second.count;
  }
  Findings findings;
  for (auto& [key, shared] : distinct) {
    if (!shared.label.empty()) shared.finding.cause.insert(0, table_and_more(shared.label, shared.count) + ": ");
    findings.push_back(std::move(shared.finding));
  }
  return findings;
}

void add_unrelayed(PgConnection& sql, const CaptureConfig& config, const Capture& capture, Findings& findings) {
  const Selection selection{sql, config.tables};
  const auto check_joined = [&] {
    if (const auto warning = find_unrelayed(sql, selection, config.slot, capture.tables).warning) throw Error{*warning};
    return "every table that matches --table is relayed";
  };
  if (config.names_several() || capture.record.names_tables)
    examine(findings, "new_tables", check_joined, Finding::Status::warning);
  if (capture.plugin != Plugin::pgoutput) return;
  examine(
      findings, "other_outboxes", [&] { return check_other_outboxes(sql, config, capture, selection); },
      Finding::Status::warning);
}

void log_warnings(const Findings& findings) {
  for (const auto& finding : findings) {
    if (finding.status != Finding::Status::ok) log::warning("{}; {}", finding.cause, finding.fix);
  }
}

void add_warnings(PgConnection& sql, const CaptureConfig& config, const Slot* slot, Bytes history, Findings& findings) {
  const auto consider = [&](const std::string& check, const std::function<std::string()>& test) {
    examine(findings, check, test, Finding::Status::warning);
  };
  consider("free_slots", [&] { return check_free_slots(sql); });
  consider("retention", [&] { return check_retention(sql, slot); });
  consider("idle_timeout", [&] { return check_idle_timeout(sql); });
  consider("history", [&] { return check_history(sql, config.slot, history); });
  consider("row_filter", [&] { return check_row_filter(sql, config, slot); });
  consider("failover", [&] { return check_failover(sql, slot); });
  consider("synchronous_standby", [&] { return check_synchronous_standby(sql); });
  if (!config.message_prefix.empty()) consider("emitters", [&] { return check_emitters(sql); });
}

// Without an id column, an id is the commit LSN and the event's place among those that this relay sees. Only
// tables that joined without a position prefix have to keep such ids.
std::optional<Error> risk_to_ids(const Capture& capture) {
  for (const auto& table : capture.tables) {
    // Logical messages are numbered together with the rows of table 0.
    const bool has_messages = !capture.record.message_prefix.empty() && table.streamed.number == 0;
    if (!table.is_read() || !table.mapped.id.empty() || table.mapped.has_id_prefix || table.outbox.position_prefix ||
        (table.row_filter.empty() && !has_messages))
      continue;
    const auto name = table.table.name.str();
    return Error{Fault::config,
                 fmt::format("table {} has no id column, so {}, and an inbox would drop one of the two", name,
                             table.row_filter.empty()
                                 ? "with --message-prefix an event can get the id that another had without it"
                                 : "a relay with another row filter gives other events the same ids"),
                 fmt::format("ALTER TABLE {} ADD id uuid NOT NULL DEFAULT gen_random_uuid(), or give this relay an "
                             "--id-prefix of its own",
                             name)};
  }
  return std::nullopt;
}

// The server takes any WAL sender whose application name matches for a standby, a logical one too.
bool counts_as_synchronous_standby(PgConnection& sql) {
  const auto ours = lowercase(server_setting(sql, "application_name"));
  auto listed = lowercase(server_setting(sql, "synchronous_standby_names"));
  // The setting can also read FIRST 2 (a, b).
  std::ranges::replace_if(listed, [](char letter) { return letter == '(' || letter == ')'; }, ',');
  return std::ranges::any_of(split(listed, ','), [&](std::string_view item) {
    const auto name = replace_all(trim(item), "\"", "");
    return name == "*" || (name == ours && !name.empty());
  });
}

}  // namespace outbox
