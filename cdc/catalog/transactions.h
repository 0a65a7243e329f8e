#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "cdc/pg/connection.h"

// Other sessions' transactions. The functions block, and throw Error after --timeout.
namespace outbox {

/// The transactions that had ended at one moment.
struct EndedTransactions {
  std::uint32_t first_unborn = 0;
  std::set<std::uint32_t> open;

  [[nodiscard]] bool contains(std::uint32_t xid) const {
    return static_cast<std::int32_t>(xid - first_unborn) < 0 && !open.contains(xid);
  }
};

/// Any later statement sees what those of them did that committed.
[[nodiscard]] EndedTransactions find_ended_transactions(PgConnection& sql);

/// Of some subtransactions of a transaction that has committed.
[[nodiscard]] std::set<std::uint32_t> find_rolled_back(PgConnection& sql, const std::set<std::uint32_t>& xids);

/// An SQL expression for the xid8 that is nearest to the present and has the 32 bits of the bigint `xid`.
[[nodiscard]] std::string full_xid_sql(std::string_view xid);

/// Waits for those that are writing to these tables now. `table_oids` is an SQL expression for a set.
void await_writers(PgConnection& sql, std::string_view table_oids);

/// A commit can be in the stream before other sessions see what it did to the catalog. This waits until they do.
void await_visibility(PgConnection& sql, std::uint32_t xid);

/// How long a write waits for a lock before it says who is in the way.
[[nodiscard]] inline Duration lock_patience(const PgConnection& sql) {
  return std::min<Duration>(5s, sql.timeout() / 2);
}

/// For a statement that has given up on a lock: who is most likely in its way on that table, and what to do. The table
/// is an SQL expression for its OID.
[[nodiscard]] std::string advise_on_lock(PgConnection& sql, std::string_view table_oid);

}  // namespace outbox
