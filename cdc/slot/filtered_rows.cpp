#include "cdc/slot/filtered_rows.h"

#include <fmt/core.h>

#include <optional>
#include <utility>

#include "base/text.h"

namespace outbox {
namespace {

constexpr std::size_t kBatchBytes = 64 << 10;

/// Removes and gives what comes before `end`, which goes too. Within `quote` marks, it is only text.
std::string_view take_until(std::string_view& text, std::string_view end, char quote) {
  std::size_t at = 0;
  for (bool is_quoted = false; at < text.size() && (is_quoted || !text.substr(at).starts_with(end)); ++at)
    is_quoted = is_quoted != (text[at] == quote);
  const auto taken = text.substr(0, at);
  text.remove_prefix(std::min(text.size(), at + end.size()));
  return taken;
}

/// As JSON. Each column is NAME[TYPE]:VALUE, where a value is null, a number, a boolean or an SQL string.
std::optional<std::string> value_in(std::string_view frame, std::string_view column) {
  std::ignore = take_until(frame, ": INSERT: ", '"');
  while (!frame.empty()) {
    const auto name = take_until(frame, "[", '"');
    std::ignore = take_until(frame, "]:", '"');
    const auto value = take_until(frame, " ", '\'');
    if (name != column) continue;
    if (value == "null") return "null";
    if (!value.ends_with('\'')) return json_string(value);
    const auto start = value.find('\'') + 1;
    return json_string(replace_all(value.substr(start, value.size() - start - 1), "''", "'"));
  }
  return std::nullopt;
}

}  // namespace

FilteredRows::Batch& FilteredRows::batch_of(const CapturedTable& table) {
  const auto [found, is_new] = batches_.try_emplace(&table);
  auto& batch = found->second;
  if (!is_new) return batch;
  const auto rows = sql_.query(R"(
    SELECT quote_ident(attname) AS name, format_type(atttypid, atttypmod) AS type
      FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid JOIN pg_attribute ON attrelid = prrelid
     WHERE pubname = $1 AND prrelid = $2 AND strpos(prqual::text, format(':varattno %s ', attnum)) > 0)",
                               {publication_, std::to_string(table.table.oid)});
  std::vector<std::string> casts;
  for (int row = 0; row < rows.size(); ++row) {
    const auto& name = batch.columns.emplace_back(rows.text("name", row));
    casts.push_back(fmt::format("(item ->> {})::{} AS {}", row + 1, rows.text("type", row), name));
  }
  batch.query = fmt::format(
      "SELECT min((item ->> 0)::bigint) AS first FROM json_array_elements($1) item "
      "WHERE EXISTS (SELECT FROM (SELECT {}) inserted WHERE {})",
      join(casts, ", "), table.row_filter);
  return batch;
}

void FilteredRows::add(const CapturedTable& table, std::string_view frame) {
  auto& batch = batch_of(table);
  auto row = fmt::format(",[{}", ++added_);
  for (const auto& column : batch.columns) {
    const auto value = value_in(frame, column);
    if (!value) return note_wanted(table, added_);
    row += "," + *value;
  }
  batch.rows += row + "]";
  if (batch.rows.size() > kBatchBytes) judge(table, batch);
}

void FilteredRows::judge(const CapturedTable& table, Batch& batch) {
  if (batch.rows.empty()) return;
  const auto first = sql_.query(batch.query, {"[" + std::exchange(batch.rows, {}).substr(1) + "]"}).number("first");
  if (first > 0) note_wanted(table, first);
}

void FilteredRows::note_wanted(const CapturedTable& table, std::int64_t row) {
  if (wanted_ != nullptr && first_wanted_ < row) return;
  wanted_ = &table;
  first_wanted_ = row;
}

const CapturedTable* FilteredRows::find_wanted() {
  for (auto& [table, batch] : batches_) judge(*table, batch);
  return first_wanted_ <= committed_ ? wanted_ : nullptr;
}

}  // namespace outbox
