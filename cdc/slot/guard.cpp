#include "cdc/slot/guard.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/big_endian.h"
#include "base/text.h"

namespace outbox {
namespace {

/// From where on the guard has to be read. Nothing if it may have left out one of the tables.
std::optional<Lsn> find_start(PgConnection& sql, const std::string& slot, const std::vector<Oid>& tables,
                              const std::string& readable) {
  const auto found = sql.query(R"(
    SELECT count(since), min(since) AS since FROM (
      SELECT CASE WHEN split_part(guard, ' ', 1) = format('%s/%s', p.xmin, r.oid) THEN split_part(guard, ' ', 2)::pg_lsn
                  WHEN least(age(p.xmin), age(r.xmin)) > age(catalog_xmin) THEN '0/0' END AS since
        FROM outbox_relay.roster t JOIN pg_publication_rel r ON prrelid = table_oid::oid
        JOIN pg_publication p ON p.oid = prpubid JOIN pg_replication_slots ON slot_name = $4
       WHERE t.slot = $1 AND left_lsn IS NULL AND prrelid = ANY ($2) AND pubname = $3 AND pubinsert
         AND to_jsonb(r) ->> 'prqual' IS NULL) listed)",
                               {slot, oid_array(tables), guard_publication_name(slot), readable});
  return found.number("count") == std::ssize(tables) ? std::optional{found.lsn("since")} : std::nullopt;
}

/// The inserts that wal2json finds under the names of some tables.
class RowsByName {
 public:
  RowsByName(PgConnection& sql, const WalStretch& stretch, const std::vector<const CapturedTable*>& tables) {
    std::vector<StreamedTable> roster;
    roster.reserve(tables.size());
    for (const auto* table : tables) roster.push_back(table->streamed);
    const StreamedTables streamed{roster};
    std::vector<std::string> names;
    for (const auto& [name, candidates] : streamed.by_name()) {
      names.push_back(wal2json_name(name));
      by_frame_start_[R"({"action":"I",)" + json_members_naming(name)] = candidates;
    }
    const auto options = R"("add-tables" )" + quote_text(join(names, ","));
    complete_until_ = scan_inserts_as_json(sql, stretch, options, [&](Lsn lsn, std::string_view frame) {
      const auto known = by_frame_start_.find(frame.substr(0, frame.find(R"(,"columns":)")));
      if (known != by_frame_start_.end()) rows_.push_back({lsn, &known->second});
    });
    std::ranges::sort(rows_, {}, &Found::lsn);
  }

  /// Whether that insert was left out, or taken for another table's.
  [[nodiscard]] bool misses(const StreamedTable& table, Lsn insert, Lsn commit) const {
    if (commit < table.joined || commit >= complete_until_) return false;
    const auto row = std::ranges::lower_bound(rows_, insert, {}, &Found::lsn);
    const auto* taken_for =
        row != rows_.end() && row->lsn == insert ? StreamedTables::choose(*row->candidates, commit) : nullptr;
    return taken_for == nullptr || taken_for->number != table.number;
  }

 private:
  struct Found {
    Lsn lsn;
    const StreamedTables::Candidates* candidates;
  };

  std::map<std::string, StreamedTables::Candidates, std::less<>> by_frame_start_;
  std::vector<Found> rows_;
  Lsn complete_until_;
};

}  // namespace

// pgoutput's own word for a table's name is of no use, since it may not notice that a schema is renamed.
GuardsVerdict ask_guard(PgConnection& sql, const Capture& capture, const std::vector<const CapturedTable*>& tables,
                        WalStretch stretch) try {
  std::map<Oid, const CapturedTable*> by_oid;
  std::vector<Oid> oids;
  for (const auto* table : tables) by_oid[oids.emplace_back(table->table.oid)] = table;
  const auto start = find_start(sql, capture.record.slot, oids, stretch.slot);
  if (!start) return {};
  stretch.from = std::max(stretch.from, *start);

  // If a relay moves the slot between the two scans, the second has less to list. In this order that is no alarm.
  const RowsByName by_name{sql, stretch, tables};
  Lsn commit;
  GuardsVerdict verdict{.can_tell = true};
  scan_publication(sql, stretch, guard_publication_name(capture.record.slot), [&](Lsn lsn, std::string_view frame) {
    FrameReader in{frame};
    const char kind = in.letter();
    if (kind == 'B') commit = Lsn{in.integer<std::uint64_t>()};
    const auto table = kind == 'I' && !verdict.gap ? by_oid.find(in.integer<Oid>()) : by_oid.end();
    if (table == by_oid.end() || !by_name.misses(table->second->streamed, lsn, commit)) return;
    verdict.gap =
        fmt::format("table {} had another name for a time, and took rows under it", table->second->table.name.str());
  });
  return verdict;
} catch (const Error& error) {
  if (error.sqlstate() != "42704") throw;
  return {};
}

}  // namespace outbox
