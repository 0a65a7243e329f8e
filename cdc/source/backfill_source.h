#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/source.h"
#include "cdc/slot/capture.h"
#include "cdc/source/query_source.h"
#include "cdc/store/postgres_store.h"

namespace outbox {

struct BackfillRequest {
  std::string condition;  ///< The operator's own SQL; empty for every row.
  std::string order_by;
  bool take_over = false;
};

/// Reads rows from one table after another, oldest first.
class Backfill {
 public:
  /// Blocks until the query is under way. Throws Error.
  Backfill(PostgresAddress address, const CaptureConfig& config, const StoreNeeds& store, BackfillRequest request);

  [[nodiscard]] Source& source() { return *source_; }

  /// Known once the first row has arrived. With several tables, it is guessed from those that were begun.
  [[nodiscard]] std::uint64_t total_rows() const {
    return rows_counted_ * table_count_ / std::max<std::size_t>(tables_begun_, 1);
  }

  /// To be told of each event, in order, once it and all before it are settled.
  void passed(const Event& event);

  /// A condition that selects every row that has not been passed, and perhaps a few that have. Empty for all rows.
  [[nodiscard]] std::string remaining() const;

  /// For take_over, once every row is settled: moves the slot to the snapshot's position, and gives that.
  Lsn advance_slot();

 private:
  [[nodiscard]] EventQuery query_for(const CapturedTable& table, std::size_t place);
  void record_take_over(PgConnection& sql) const;

  PostgresAddress address_;
  std::string slot_;
  BackfillRequest request_;
  std::unique_ptr<Source> source_;
  std::uint64_t rows_counted_ = 0;
  std::size_t table_count_ = 0;
  std::size_t tables_begun_ = 0;
  std::string order_by_;  ///< These two are of the last table.
  std::size_t order_column_ = 0;
  std::optional<std::string> passed_value_;
  Lsn snapshot_position_;  ///< This and the next two are for take_over.
  std::optional<Capture> capture_;
  std::string catalog_version_;
};

}  // namespace outbox
