#include "cdc/store/cleanup.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <thread>

#include "base/text.h"
#include "cdc/catalog/transactions.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

/// Keeps each transaction, and its locks, short.
constexpr int kExpiryBatchRows = 10'000;
constexpr Duration kLongestWaitForVisibility = 1s;

ColumnKind kind_of(const MappedTable& table, const std::string& column) {
  return std::ranges::find(table.columns.layout, column, &Column::name)->kind;
}

void require_mark_column(const MappedTable& table, bool expires) {
  const auto& mark = table.mapped.dispatched_at;
  const auto kind = mark.empty() ? ColumnKind::text : kind_of(table, mark);
  if (kind != ColumnKind::timestamp && kind != ColumnKind::boolean) {
    throw Error{Fault::config, "--after-confirm mark needs a timestamp or boolean column in the role dispatched_at",
                fmt::format("name it with --column dispatched_at=NAME, or ALTER TABLE {} ADD dispatched_at timestamptz",
                            table.table.name.str())};
  }
  const auto& created = table.mapped.created_at;
  if (expires && kind == ColumnKind::boolean && (created.empty() || kind_of(table, created) != ColumnKind::timestamp)) {
    throw Error{Fault::config, fmt::format("--retain cannot tell a row's age from boolean column {}", cite(mark)),
                "name a timestamp with --column created_at=NAME"};
  }
}

void require_same_table(const Result& result) {
  if (!result.flag("is_same")) throw Error{Fault::outdated, "another table has taken the name of the one to clean up"};
}

/// The server is asked to plan the statement, which tests every privilege that it needs and changes nothing.
void require_privileges(PgConnection& sql, const std::string& statement, const PgConnection::Parameters& parameters,
                        const std::string& privileges, const Table& table) {
  try {
    sql.query("EXPLAIN " + statement, parameters);
  } catch (const Error& error) {
    if (error.sqlstate() != "42501") throw;
    const auto facts = sql.query("SELECT current_user, row_security_active($1::oid)", {std::to_string(table.oid)});
    const auto role = show_name(facts.text("current_user"));
    // With row_security off, a policy gives the same error as a missing grant.
    if (facts.flag("row_security_active")) {
      throw Error{Fault::config, "row-level security could hide rows of " + table.name.str(),
                  fmt::format("ALTER ROLE {} BYPASSRLS", role)};
    }
    throw Error{Fault::config, "cannot clean up the table: " + error.cause(),
                fmt::format("GRANT USAGE ON SCHEMA {0} TO {1}; GRANT {2} ON {3} TO {1}", show_name(table.name.schema),
                            role, privileges, table.name.str())};
  }
}

}  // namespace

Cleanup::Cleanup(PgConnection& sql, const CleanupConfig& config, const MappedTable& table) : finder_(sql, table) {
  const auto name = table.table.name.sql();
  is_same_sql_ = fmt::format("{}::regclass::oid = {}", quote_text(name), table.table.oid);
  // Once the statement is parsed, the table's own triggers get the search path that they were written for.
  for_triggers_sql_ = fmt::format("(SELECT {}) IS NOT NULL", sql.use_user_search_path_sql());
  change_sql_ = fmt::format("DELETE FROM {} outbox WHERE ", name);
  if (config.after_confirm == AfterConfirm::mark) {
    require_mark_column(table, config.retain.has_value());
    const auto mark = quote_name(table.mapped.dispatched_at);
    const bool boolean = kind_of(table, table.mapped.dispatched_at) == ColumnKind::boolean;
    // Libraries write -infinity or the year 1 where they mean no time.
    const auto is_marked = boolean ? mark : fmt::format("{0} > 'epoch' AND {0} < 'infinity'", mark);
    // A row that is marked already keeps its time, so repeating a batch changes nothing.
    change_sql_ = fmt::format("UPDATE {} outbox SET {} = {} WHERE ({}) IS NOT TRUE AND ", name, mark,
                              boolean ? "true" : "now()", is_marked);
    if (boolean) change_sql_ += finder_.may_mark(table.mapped.dispatched_at) + " AND ";
    if (config.retain) {
      // A boolean mark has no time, so the age is the row's own.
      const auto is_old = fmt::format("{} AND {} < now() - interval '{} ms'", is_marked,
                                      boolean ? quote_name(table.mapped.created_at) : mark, config.retain->count());
      // SKIP LOCKED, so that it never waits for the application. The age is tested twice, since an id need not be
      // unique.
      expire_sql_ = fmt::format(
          "WITH gone AS (DELETE FROM {0} WHERE {4} AND {2} AND {1} {5} ANY (ARRAY(SELECT {1} FROM {0} WHERE {2} LIMIT "
          "{3} FOR "
          "UPDATE SKIP LOCKED)) RETURNING 1) SELECT count(*), {4} AS is_same FROM gone WHERE {6}",
          name, quote_name(table.mapped.id), is_old, kExpiryBatchRows, is_same_sql_, finder_.id_equals(),
          for_triggers_sql_);
      require_privileges(sql, expire_sql_, {}, config.privileges(), table.table);
    }
  }
  auto [condition, parameters] = finder_.select_none();
  parameters.emplace_back("{}");
  require_privileges(sql, statement_for(condition), parameters, config.privileges(), table.table);
}

// One statement has one snapshot.
std::string Cleanup::statement_for(const std::string& condition) const {
  return fmt::format(R"(
    WITH changed AS ({0}{1} AND {2})
    SELECT {1} AS is_same, coalesce(bool_and(pg_visible_in_snapshot({4}, pg_current_snapshot())), true) AS visible
      FROM unnest($1::bigint[]) xid WHERE {3})",
                     change_sql_, is_same_sql_, condition, for_triggers_sql_, full_xid_sql("xid"));
}

void Cleanup::clean(PgConnection& sql, std::span<const Receipt* const> receipts) {
  std::set<std::uint32_t> distinct_xids;
  for (const auto* receipt : receipts) {
    if (receipt->xid) distinct_xids.insert(*receipt->xid);
  }
  const auto xids = array_literal(std::vector<std::int64_t>{distinct_xids.begin(), distinct_xids.end()});
  auto keys = finder_.keys_of(receipts);
  try {
    change(sql, keys, xids);
  } catch (const Error& error) {
    // data_exception: a value of the backlog does not fit the type that its column has now
    if (!error.sqlstate().starts_with("22")) throw;
    const auto before = keys.size();
    finder_.drop_outdated_values(sql, keys);
    change(sql, keys, xids);
    if (keys.size() == before || std::exchange(warned_of_lost_ids_, true)) return;
    log::warning(
        "the type of the id column has changed, and no row can have the old ids of some delivered events; if those "
        "rows "
        "are still there under new ids, clean them up yourself");
  }
}

void Cleanup::change(PgConnection& sql, std::span<const RowFinder::Key> keys, const std::string& xids) const {
  const auto deadline = Clock::now() + kLongestWaitForVisibility;
  for (auto& [condition, parameters] : finder_.select(keys)) {
    parameters.insert(parameters.begin(), xids);
    // Usually the first attempt sees every row. If not, the statement runs again and finds those that it missed.
    for (auto pause = 1ms;; pause *= 2) {
      const auto result = sql.query(statement_for(condition), parameters);
      require_same_table(result);
      if (result.flag("visible")) break;
      if (Clock::now() > deadline) {
        throw Error{Fault::temporary,
                    "a delivered row is not visible yet, as its commit waits for a synchronous replica",
                    "it will be cleaned up when the replica answers"};
      }
      std::this_thread::sleep_for(pause);
    }
  }
}

bool Cleanup::expire(PgConnection& sql) const {
  if (expire_sql_.empty()) return false;
  const auto result = sql.query(expire_sql_);
  require_same_table(result);
  return result.number("count") >= kExpiryBatchRows;
}

}  // namespace outbox
