#include "cdc/record/catalog_version.h"

#include <fmt/core.h>

namespace outbox {
namespace {

std::string changed_tables_sql(const SlotRecord& record) {
  return fmt::format(
      "SELECT number, CASE WHEN actual <> recorded THEN number || ':' || actual END AS version, replaced_by "
      "FROM outbox_relay.table_versions({}, {}) WHERE actual <> recorded OR replaced_by <> '{{0,0}}'",
      quote_text(record.slot), quote_text(record.publication));
}

std::string version_of_sql(std::string_view changed_tables) {
  return fmt::format("(SELECT coalesce(md5(string_agg(version, ' ' ORDER BY version)), '') FROM ({}) changed)",
                     changed_tables);
}

/// A row that is visible although a transaction has replaced it shows that transaction in xmax. The function wants the
/// id with its epoch.
std::string is_changing_sql(std::string_view changed_tables) {
  return fmt::format(
      R"(EXISTS (SELECT FROM ({}) changed, unnest(replaced_by) xmax, pg_snapshot_xmin(pg_current_snapshot()) oldest
         WHERE CASE WHEN age(xmax) <= age(oldest::xid)
                    THEN pg_xact_status((oldest::text::bigint + age(oldest::xid) - age(xmax))::text::xid8) <> 'aborted' END))",
      changed_tables);
}

}  // namespace

std::string read_catalog_version(PgConnection& sql, const SlotRecord& record) {
  return sql.query("SELECT " + version_of_sql(changed_tables_sql(record)) + " AS version").text("version");
}

std::set<std::int64_t> find_changed_tables(PgConnection& sql, const SlotRecord& record) {
  const auto rows = sql.query("SELECT number FROM (" + changed_tables_sql(record) + ") changed WHERE version <> ''");
  std::set<std::int64_t> numbers;
  for (int row = 0; row < rows.size(); ++row) numbers.insert(rows.number("number", row));
  return numbers;
}

std::string catalog_is_changing_sql(const SlotRecord& record) { return is_changing_sql(changed_tables_sql(record)); }

std::string catalog_has_version_sql(const SlotRecord& record, std::string_view version) {
  return fmt::format("(WITH once AS MATERIALIZED ({}) SELECT {} = {} AND NOT {})", changed_tables_sql(record),
                     version_of_sql("TABLE once"), version, is_changing_sql("TABLE once"));
}

}  // namespace outbox
