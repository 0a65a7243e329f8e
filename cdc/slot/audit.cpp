#include "cdc/slot/audit.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "cdc/record/catalog_version.h"
#include "cdc/record/position_record.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

/// The tables that an audit looks at.
struct Suspects {
  std::vector<const CapturedTable*> tables;
  std::string description;
  /// If so, a table that is gone and looks like one of these is more likely a tenant that never joined.
  bool may_have_tenants = false;
  /// SQL arrays of the names that the roster knows. Rows under those are accounted for, even if their table is gone.
  std::string known_schemas;
  std::string known_names;
};

Suspects find_suspects(PgConnection& sql, const Capture& capture) {
  auto changed = find_changed_tables(sql, capture.record);
  Suspects suspects{.may_have_tenants = capture.record.names_tables};
  std::vector<std::string> schemas;
  std::vector<std::string> names;
  for (const auto& table : capture.tables) {
    // A row filter leaves out rows on purpose, so a count shows nothing. A change of the filter itself is a gap.
    if (changed.erase(table.streamed.number) > 0 && table.is_read() && table.row_filter.empty())
      suspects.tables.push_back(&table);
    for (const auto& name : table.streamed.names) {
      schemas.push_back(name.schema);
      names.push_back(name.name);
    }
  }
  if (!changed.empty()) throw Error{Fault::outdated, "a table has joined the slot"};
  if (!suspects.tables.empty())
    suspects.description = table_and_more(suspects.tables.front()->table.name.str(), suspects.tables.size());
  suspects.known_schemas = quote_text(array_literal(schemas)) + "::text[]";
  suspects.known_names = quote_text(array_literal(names)) + "::text[]";
  return suspects;
}

/// Decodes one stretch of WAL with any plugins, on the server, so that no row has to travel.
class WalReading {
 public:
  /// Makes the table `name` of a query: the columns `lsn` and `data` of the plugin's output, where `condition` holds.
  /// `data` is bytes for pgoutput, and otherwise text.
  struct Pass {
    std::string name;
    std::string plugin;
    std::vector<std::string> options;
    std::string columns = "lsn, data";
    std::string condition = "true";
  };

  WalReading(const PgConnection& sql, std::string slot, Lsn from)
      : sql_(sql.server_without_timeout()), slot_(std::move(slot)) {
    const auto stretch = sql_.query(
        "SELECT greatest(confirmed_flush_lsn, $2) AS first, pg_current_wal_flush_lsn() AS last "
        "FROM pg_replication_slots WHERE slot_name = $1",
        {slot_, from.str()});
    if (stretch.empty()) throw Error{Fault::temporary, fmt::format("slot {} has just been dropped", slot_)};
    from_ = stretch.lsn("first");
    to_ = stretch.lsn("last");
    accepted_until_ = from;
  }

  /// Each pass reads a copy of the slot. It takes the copy's name from the last one's drop, so the server has to do
  /// them in order, and one free slot is enough. `query` may begin with further common table expressions.
  Result select(const std::vector<Pass>& passes, const std::string& query) {
    std::string tables = "WITH free_0 AS (SELECT 'outbox_relay_copy_' || pg_backend_pid() AS copy)";
    for (std::size_t index = 0; const auto& pass : passes) {
      if (index > 0) {
        tables += fmt::format(
            ", free_{} AS MATERIALIZED (SELECT copy, pg_drop_replication_slot(copy) FROM free_0, (SELECT count(*) FROM "
            "{}) done)",
            index, passes[index - 1].name);
      }
      tables += fmt::format(R"(, {} AS MATERIALIZED (
          SELECT {} FROM free_{}, pg_copy_logical_replication_slot($1, copy, true, '{}') made (name, start),
                         pg_logical_slot_peek{}_changes(made.name, $2, NULL, VARIADIC {}::text[])
           WHERE lsn >= $3 AND {}))",
                            pass.name, pass.columns, index, pass.plugin, pass.plugin == "pgoutput" ? "_binary" : "",
                            quote_text(array_literal(pass.options)), pass.condition);
      ++index;
    }
    auto result = sql_.query(tables + " " + query, {slot_, to_.str(), accepted_until_.str()});
    // The session's end would drop it too, but only a moment later.
    sql_.query(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE active_pid = pg_backend_pid()");
    return result;
  }

  /// The same for passes with pgoutput. Nothing if that met a change from a time when its publication did not exist.
  std::optional<Result> select_published(const std::vector<Pass>& passes, const std::string& query) {
    try {
      auto result = select(passes, query);
      return sql_.skipped_publication() ? std::nullopt : std::optional{std::move(result)};
    } catch (const Error& error) {
      if (error.sqlstate() != "42704") throw;
      return std::nullopt;
    }
  }

  [[nodiscard]] Lsn from() const { return from_; }

 private:
  PgConnection sql_;
  std::string slot_;
  Lsn accepted_until_;  ///< Rows before it belong to a gap that was accepted.
  Lsn from_;
  Lsn to_;
};

/// The plugins name a table as it was called at the time. So a row counts as the outbox's if no table has that name now
/// and it has these columns. `spelled` gives the SQL for how the plugin starts a column.
std::string has_outbox_columns(const Suspects& suspects, std::string (*spelled)(const std::string&)) {
  const auto has = [&](const std::string& column) { return fmt::format("strpos(data, {}) > 0", spelled(column)); };
  std::set<std::string> shapes;
  for (const auto* table : suspects.tables)
    shapes.insert(has(table->mapped.payload) + (table->mapped.id.empty() ? "" : " AND " + has(table->mapped.id)));
  return "(" + join(std::vector<std::string>{shapes.begin(), shapes.end()}, " OR ") + ")";
}

/// wal2json selects by name, so any row that the table took under another name is left out.
std::optional<std::string> find_rows_under_another_name(WalReading& wal, const Suspects& suspects) {
  const auto has_columns = has_outbox_columns(
      suspects, [](const std::string& column) { return quote_text(R"({"name":)" + json_string(column) + ","); });
  const auto stray =
      wal.select({{"named",
                   "wal2json",
                   {"format-version", "2", "actions", "insert", "include-transaction", "false", "include-types",
                    "false", "add-msg-prefixes", std::string{kMarkerPrefix}},
                   R"(DISTINCT (left(data, strpos(data, ',"columns":') - 1) || '}')::json::jsonb AS name)",
                   R"(starts_with(data, '{"action":"I"') AND )" + has_columns}},
                 fmt::format(R"(SELECT format('%I.%I', name ->> 'schema', name ->> 'table') AS name FROM named
          WHERE (name ->> 'schema', name ->> 'table') NOT IN (SELECT * FROM unnest({}, {}))
            AND NOT EXISTS (SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
                             WHERE nspname = name ->> 'schema' AND relname = name ->> 'table' AND relkind IN ('r', 'm')))",
                             suspects.known_schemas, suspects.known_names));
  if (stray.empty()) return std::nullopt;
  return fmt::format("{} seems to have had another name for a time ({}), and to have taken rows under it{}",
                     suspects.description, stray.text("name"),
                     suspects.may_have_tenants ? " (or that was a table which never joined)" : "");
}

WalReading::Pass published_inserts(const std::string& publication, std::span<const Oid> tables) {
  // An insert starts with the letter I and its table's OID. A join in place of this list could skip the decoding.
  std::vector<std::string> starts;
  starts.reserve(tables.size());
  for (const auto table : tables) starts.push_back(fmt::format("\\x49{:08x}", table));
  return {"published",
          "pgoutput",
          {"proto_version", "1", "publication_names", quote_name(publication)},
          "lsn",
          fmt::format("substr(data, 1, 5) = ANY ({}::bytea[])", quote_text(array_literal(starts)))};
}

/// pgoutput leaves no sign of what it does not publish. So test_decoding, which comes with PostgreSQL and filters
/// nothing, lists the table's inserts too, and each must have been published at the same LSN.
std::optional<std::string> find_unpublished_rows(WalReading& wal, const Suspects& suspects,
                                                 const std::string& publication) {
  const auto changed = fmt::format("publication {} was changed", cite(publication));
  std::vector<Oid> oids;
  std::vector<std::string> joined;
  for (const auto* table : suspects.tables) {
    // A row that lacks such a column looks like one from before the column was added.
    const auto is_generated = [&](const std::string& column) { return table->columns.generated.contains(column); };
    if (std::ranges::any_of(table->mapped.used, is_generated))
      return changed + ", and may have left out a generated column";
    oids.push_back(table->table.oid);
    joined.push_back(table->streamed.joined.str());
  }

  const auto has_columns = has_outbox_columns(
      suspects, [](const std::string& column) { return "format(' %I[', " + quote_text(column) + ")"; });
  try {
    // If a relay moves the slot between the two passes, the second has less to list. In this order that is no alarm.
    const auto missed = wal.select_published(
        {published_inserts(publication, oids),
         {"written",
          "test_decoding",
          {"skip-empty-xacts", "true"},
          "lsn, left(data, strpos(data, ': INSERT:') - 1) AS name, " + has_columns + " AS looks_alike",
          "strpos(data, ': INSERT:') = strpos(data, ': ') AND starts_with(data, 'table ')"}},
        fmt::format(R"(
        , names AS (SELECT c.oid, format('table %I.%I', nspname, relname) AS name
                      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'm'))
        , members AS MATERIALIZED (SELECT member AS oid, root, joined FROM unnest({}::oid[], {}::pg_lsn[]) t (root, joined), LATERAL ({}) parts)
        SELECT count(*), min(name) FILTER (WHERE oid IS NULL) AS stray, min(root) AS root
          FROM (SELECT lsn FROM written EXCEPT SELECT lsn FROM published) unpublished
          JOIN written USING (lsn) LEFT JOIN names USING (name) LEFT JOIN members USING (oid)
         WHERE lsn >= joined
            OR oid IS NULL AND looks_alike AND {})",
                    quote_text(oid_array(oids)), quote_text(array_literal(joined)), with_partitions_sql("root"),
                    !suspects.may_have_tenants));
    if (!missed) return fmt::format("publication {} did not exist for a time", cite(publication));
    if (missed->number("count") == 0) return std::nullopt;
    const auto stray = missed->text("stray");
    const auto place = static_cast<std::size_t>(std::ranges::find(oids, missed->number("root")) - oids.begin());
    const auto table = place < oids.size() ? "table " + suspects.tables[place]->table.name.str() : suspects.description;
    return fmt::format("{} for a time, and left out {} of the inserts into {}{}", changed, missed->number("count"),
                       table, stray.empty() ? "" : " or into " + stray + ", which may have been its name then");
  } catch (const Error& error) {
    if (error.sqlstate() != "58P01" && error.sqlstate() != "42501") throw;
    return changed + ", and the server does not load test_decoding, which could show whether that left out rows";
  }
}

}  // namespace

std::optional<std::string> audit(PgConnection& sql, const Capture& capture, const std::string& slot) {
  const auto suspects = find_suspects(sql, capture);
  if (suspects.tables.empty()) return std::nullopt;
  log::info("the catalog has changed around {}; looking for rows that slot {} leaves out", suspects.description, slot);
  WalReading wal{sql, slot, capture.record.complete_from};
  const auto cause = capture.plugin == Plugin::wal2json
                         ? find_rows_under_another_name(wal, suspects)
                         : find_unpublished_rows(wal, suspects, capture.record.publication);
  if (!cause) return std::nullopt;
  return fmt::format("{} after LSN {}, the last position known to be good", *cause, wal.from().str());
}

std::optional<std::string> audit_if_changed(PgConnection& sql, const Capture& capture, const std::string& slot) {
  const auto position = find_position(sql, capture.record.slot);
  if (!position || read_catalog_version(sql, capture.record) == position->catalog_version) return std::nullopt;
  return audit(sql, capture, slot);
}

bool outlived_publication(const PgConnection& sql, const std::string& slot, const std::string& publication) {
  return !WalReading{sql, slot, {}}.select_published({published_inserts(publication, {})},
                                                     "SELECT count(*) FROM published");
}

// The catalog rows of the table's name and its schema's say which transaction wrote them last. If that was a
// subtransaction, or the slot has passed it, the first commit of a younger transaction stands in for it.
std::optional<Lsn> find_naming(PgConnection& sql, const std::string& slot, Oid table) {
  const auto found = WalReading{sql, slot, {}}.select(
      {{"begun",
        "wal2json",
        {"format-version", "2", "actions", "truncate", "include-xids", "true", "include-lsn", "true",
         "add-msg-prefixes", std::string{kMarkerPrefix}},
        "(data::json ->> 'lsn')::pg_lsn AS commit_lsn, age((data::json ->> 'xid')::xid)",
        R"(starts_with(data, '{"action":"B"'))"}},
      fmt::format(R"(
    SELECT coalesce(min(commit_lsn) FILTER (WHERE begun.age = naming.age), min(commit_lsn)) AS lsn
      FROM begun, (SELECT min(age(x)) AS age FROM pg_class c JOIN pg_type y ON y.oid = reltype
                     JOIN pg_namespace n ON n.oid = relnamespace, unnest(ARRAY[y.xmin, n.xmin]) x
                    WHERE c.oid = {} AND age(x) >= 0) naming
     WHERE begun.age <= naming.age)",
                  table));
  return found.value(0) ? std::optional{found.lsn("lsn")} : std::nullopt;
}

}  // namespace outbox
