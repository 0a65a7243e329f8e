#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "cdc/record/roster.h"

namespace outbox {

/// A row filter leaves out rows on purpose. This has the server apply it to the rows that a publication did not send,
/// some at a time. A row that lacks one of the filter's columns counts as let through. Blocks; throws Error.
class FilteredRows {
 public:
  FilteredRows(PgConnection& sql, std::string publication) : sql_(sql), publication_(std::move(publication)) {}

  /// `frame` is test_decoding's, for an insert.
  void add(const CapturedTable& table, std::string_view frame);
  /// Only rows that were added before the last such call count.
  void commit() { committed_ = added_; }
  /// A table whose filter lets one of them through, or null.
  [[nodiscard]] const CapturedTable* find_wanted();

 private:
  struct Batch {
    std::vector<std::string> columns;  ///< The filter's, as test_decoding spells them.
    std::string query;
    std::string rows;  ///< JSON arrays, each with a comma before it: the row's number, and then its values.
  };

  Batch& batch_of(const CapturedTable& table);
  void judge(const CapturedTable& table, Batch& batch);
  void note_wanted(const CapturedTable& table, std::int64_t row);

  PgConnection& sql_;
  std::string publication_;
  std::map<const CapturedTable*, Batch> batches_;
  std::int64_t added_ = 0;
  std::int64_t committed_ = 0;
  const CapturedTable* wanted_ = nullptr;
  std::int64_t first_wanted_ = 0;
};

}  // namespace outbox
