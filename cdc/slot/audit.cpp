#include "cdc/slot/audit.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/big_endian.h"
#include "base/text.h"
#include "cdc/catalog/slots.h"
#include "cdc/record/catalog_version.h"
#include "cdc/record/position_record.h"
#include "cdc/record/time_marks.h"
#include "cdc/slot/audit_time.h"
#include "cdc/slot/filtered_rows.h"
#include "cdc/slot/guard.h"
#include "cdc/slot/suspects.h"
#include "cdc/slot/wal_scan.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

/// `readable` is the slot or its history.
WalStretch backlog_of(PgConnection& sql, const std::string& slot, const std::string& readable, Lsn from = {}) {
  const auto found = find_slot(sql, readable);
  if (!found) throw Error{Fault::temporary, fmt::format("slot {} has just been dropped", readable)};
  return {readable, std::max(from, found->confirmed), mark_time(sql, slot)};
}

std::string describe_heir(const Suspects& suspects, const std::string& name) {
  return fmt::format("{} was inherited from for a time, and {}, which may have been that heir, took rows",
                     suspects.description(), name);
}

/// wal2json selects by name, so any row that the table took under another name is left out.
std::optional<std::string> find_rows_under_another_name(PgConnection& sql, const WalStretch& stretch,
                                                        const Suspects& suspects, const Capture& capture) {
  if (!suspects.had_heir()) {
    if (auto verdict = ask_guard(sql, capture, suspects.tables(), stretch); verdict.can_tell) return verdict.gap;
  }
  const auto& record = capture.record;
  std::vector<std::string> bystanders;
  for (const auto& name : suspects.bystanders()) bystanders.push_back(wal2json_name(name));
  const auto options = R"("include-xids" 'true', "filter-tables" )" + quote_text(join(bystanders, ","));
  std::optional<std::string> cause;
  scan_inserts_as_json(sql, stretch, options, [&](Lsn lsn, std::string_view frame) {
    const auto insert = cause || lsn < record.complete_from ? std::nullopt : suspects.read_insert(frame);
    if (!insert || !suspects.may_own(*insert) || !suspects.looks_alike(frame)) return;
    const auto name = suspects.name_of(*insert);
    cause = suspects.had_heir()
                ? describe_heir(suspects, name)
                : fmt::format("{} seems to have had another name for a time ({}), and to have taken rows under it{}",
                              suspects.description(), name,
                              record.names_tables ? " (or that was a table which never joined)" : "");
  });
  return cause;
}

struct Published {
  std::vector<Lsn> inserts;  ///< Sorted.
  Lsn complete_until;
};

/// Nothing if pgoutput met a change from a time when its publication did not exist.
std::optional<Published> read_published(PgConnection& sql, const WalStretch& stretch, const std::string& publication,
                                        const std::set<Oid>& tables) try {
  Published published;
  published.complete_until = scan_publication(sql, stretch, publication, [&](Lsn lsn, std::string_view frame) {
    if (FrameReader in{frame}; in.letter() == 'I' && tables.contains(in.integer<Oid>()))
      published.inserts.push_back(lsn);
  });
  std::ranges::sort(published.inserts);
  return published;
} catch (const Error& error) {
  if (error.sqlstate() != "42704") throw;
  return std::nullopt;
}

/// Inserts that were not published, and are or may be a suspect's.
struct Unpublished {
  std::uint64_t count = 0;
  const CapturedTable* table = nullptr;  ///< One that surely had some.
  std::string stray;                     ///< A name that may have been a suspect's or its heir's.

  void add(const Unpublished& more) {
    count += more.count;
    if (table == nullptr) table = more.table;
    if (stray.empty()) stray = more.stray;
  }
};

Unpublished judge_unpublished(const Suspects& suspects, Lsn lsn, std::uint32_t xid, std::string_view frame) {
  auto insert = suspects.read_insert(frame);
  if (!insert) return {};
  insert->xid = xid;
  if (const auto* table = insert->holder != nullptr ? insert->holder->member_of : nullptr) {
    const auto& left = table->streamed.left;
    const bool is_event = lsn >= table->streamed.joined && (!left || lsn < *left);
    return is_event ? Unpublished{1, table} : Unpublished{};
  }
  return suspects.may_own(*insert) && suspects.looks_alike(frame) ? Unpublished{1, nullptr, suspects.name_of(*insert)}
                                                                  : Unpublished{};
}

/// pgoutput leaves no sign of what it does not publish. So test_decoding, which comes with PostgreSQL and filters
/// nothing, lists the table's inserts too, and each must have been published at the same LSN.
std::optional<std::string> find_unpublished_rows(PgConnection& sql, const WalStretch& stretch, const Suspects& suspects,
                                                 const Capture& capture) {
  const auto& record = capture.record;
  const auto changed = fmt::format("publication {} was changed", cite(record.publication));
  std::set<Oid> oids;
  for (const auto* table : suspects.tables()) {
    // A row that lacks such a column looks like one from before the column was added.
    const auto is_generated = [&](const std::string& column) { return table->columns.generated.contains(column); };
    if (std::ranges::any_of(table->mapped.used, is_generated))
      return changed + ", and may have left out a generated column";
  }
  for (const auto& table : capture.tables) oids.insert(table.streamed.oid);
  // If a relay moves the slot between the two scans, the second has less to list. In this order that is no alarm.
  const auto published = read_published(sql, stretch, record.publication, oids);
  if (!published) return fmt::format("publication {} did not exist for a time", cite(record.publication));

  Unpublished missed;
  Unpublished in_transaction;
  FilteredRows filtered{sql, record.publication};
  std::uint32_t xid = 0;
  try {
    scan_wal(sql, stretch, "test_decoding", R"("skip-empty-xacts" 'true')", [&](Lsn lsn, std::string_view frame) {
      if (frame.starts_with("BEGIN ")) {
        xid = parse_integer<std::uint32_t>(frame.substr(frame.find(' ') + 1)).value();
      } else if (frame.starts_with("COMMIT")) {
        if (lsn <= published->complete_until) {
          missed.add(in_transaction);
          filtered.commit();
        }
        in_transaction = {};
      } else if (lsn >= record.complete_from && !std::ranges::binary_search(published->inserts, lsn)) {
        const auto row = judge_unpublished(suspects, lsn, xid, frame);
        row.table != nullptr && !row.table->row_filter.empty() ? filtered.add(*row.table, frame)
                                                               : in_transaction.add(row);
      }
    });
  } catch (const Error& error) {
    if (error.sqlstate() != "58P01" && error.sqlstate() != "42501") throw;
    return changed + ", and the server does not load test_decoding, which could show whether that left out rows";
  }
  if (const auto* table = filtered.find_wanted())
    return fmt::format("{} for a time, and left out inserts into table {} that its row filter does not seem to exclude",
                       changed, table->table.name.str());
  if (missed.count == 0) return std::nullopt;
  if (missed.table != nullptr)
    return fmt::format("{} for a time, and left out {} of the inserts into table {}", changed, missed.count,
                       missed.table->table.name.str());
  if (suspects.had_heir()) return describe_heir(suspects, missed.stray);
  return fmt::format("{} for a time, and may have left out rows of {}, if that or a partition was then called {}",
                     changed, suspects.description(), missed.stray);
}

// A plugin gives each row as one text, which cannot be longer than a gigabyte.
std::optional<std::string> find_hidden_rows(PgConnection& sql, const WalStretch& stretch, const Suspects& suspects,
                                            const Capture& capture) try {
  return capture.plugin == Plugin::wal2json ? find_rows_under_another_name(sql, stretch, suspects, capture)
                                            : find_unpublished_rows(sql, stretch, suspects, capture);
} catch (const Error& error) {
  if (error.sqlstate() != "XX000" && error.sqlstate() != "54000") throw;  // internal_error, program_limit_exceeded
  return fmt::format(
      "the catalog changed around {}, and the server cannot decode a row of some table for the audit ({})",
      suspects.description(), error.cause());
}

}  // namespace

std::optional<std::string> audit(PgConnection& sql, const Capture& capture, const std::string& slot) {
  const Suspects suspects{sql, capture, slot};
  if (suspects.tables().empty()) return std::nullopt;
  log::info("the catalog has changed around {}; looking for rows that slot {} leaves out", suspects.description(),
            slot);
  const RunningAudit running;
  const auto& record = capture.record;
  const auto stretch = backlog_of(sql, record.slot, slot, record.complete_from);
  const auto cause = find_hidden_rows(sql, stretch, suspects, capture);
  if (!cause) return std::nullopt;
  return fmt::format("{} after LSN {}, the last position known to be good", *cause, stretch.from.str());
}

std::optional<std::string> audit_if_changed(PgConnection& sql, const Capture& capture, const std::string& slot) {
  const auto position = find_position(sql, capture.record.slot);
  if (!position || read_catalog_version(sql, capture.record) == position->catalog_version) return std::nullopt;
  return audit(sql, capture, slot);
}

bool outlived_publication(PgConnection& sql, const std::string& slot, const std::string& publication) {
  return !read_published(sql, backlog_of(sql, slot, slot), publication, {});
}

// The catalog rows of the table's name and its schema's say which transaction wrote them last. If that was a
// subtransaction, or the slot has passed it, the first commit of a younger transaction stands in for it.
std::optional<Lsn> find_naming(PgConnection& sql, const std::string& slot, Oid table) {
  const auto writer = sql.query(R"(
    SELECT x AS xid FROM pg_class c JOIN pg_type y ON y.oid = reltype JOIN pg_namespace n ON n.oid = relnamespace,
                         unnest(ARRAY[y.xmin, n.xmin]) x
     WHERE c.oid = $1 AND age(x) >= 0 ORDER BY age(x) LIMIT 1)",
                                {std::to_string(table)});
  if (writer.empty()) return std::nullopt;
  const auto naming = static_cast<std::uint32_t>(writer.number("xid"));
  std::optional<Lsn> found;
  const auto options = fmt::format(R"("format-version" '2', "actions" 'truncate', "include-xids" 'true', )"
                                   R"("include-lsn" 'true', "add-msg-prefixes" '{}')",
                                   kMarkerPrefix);
  scan_wal(sql, backlog_of(sql, slot, slot), "wal2json", options, [&](Lsn, std::string_view frame) {
    if (!frame.starts_with(R"({"action":"B")")) return;
    const auto begin = nlohmann::json::parse(frame);
    const auto younger_by = static_cast<std::int32_t>(begin.at("xid").get<std::uint32_t>() - naming);
    if (younger_by == 0 || (younger_by > 0 && !found)) found = Lsn::parse(begin.at("lsn").get<std::string>());
  });
  return found;
}

}  // namespace outbox
