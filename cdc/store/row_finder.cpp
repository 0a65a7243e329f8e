#include "cdc/store/row_finder.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/text.h"

namespace outbox {
namespace {

/// Which of `values` cannot be compared with the column. Only trying tells before PostgreSQL 16, and a block can catch
/// each failure without a round trip or a line in the server's log.
std::set<std::string> unfit_values(PgConnection& sql, const TableName& table, const KeyColumn& column,
                                   std::span<const std::string> values) {
  const auto probe =
      fmt::format("SELECT FROM {} WHERE false AND {} {} ", table.sql(), quote_name(column.name), column.equals);
  const auto block = fmt::format(R"(DECLARE value text; unfit text[] := '{{}}'; BEGIN
      FOREACH value IN ARRAY {}::text[] LOOP
        BEGIN EXECUTE {} || quote_literal(value); EXCEPTION WHEN data_exception THEN unfit := unfit || value; END;
      END LOOP;
      PERFORM set_config('outbox_relay.unfit', unfit::text, true); END)",
                                 quote_text(array_literal(values)), quote_text(probe));
  const auto rows = sql.query(
      fmt::format("DO {}; SELECT unnest(current_setting('outbox_relay.unfit')::text[]) AS value", quote_text(block)));
  std::set<std::string> unfit;
  for (int row = 0; row < rows.size(); ++row) unfit.insert(rows.text("value", row));
  return unfit;
}

}  // namespace

RowFinder::RowFinder(PgConnection& sql, const MappedTable& table)
    : table_(table.table.name), not_in_receipts_{table.mapped.payload, table.mapped.headers} {
  const auto& id = table.mapped.id;
  if (id.empty()) {
    throw Error{Fault::config, fmt::format("--after-confirm needs an id column, and table {} has none", table_.str()),
                "name it with --column id=NAME"};
  }
  columns_ = find_key(sql, table.table, id);
  if (!columns_.empty()) return;
  // A partitioned table's unique index must include what it is partitioned by, and cannot be built concurrently.
  std::vector<std::string> key{show_name(id)};
  for (const auto& column : partitioning_columns(sql, table.table)) {
    if (column != id) key.push_back(show_name(column));
  }
  throw Error{Fault::config, fmt::format("--after-confirm needs a unique index that includes column {}", cite(id)),
              fmt::format("CREATE UNIQUE INDEX {}ON {} ({})", table.table.partitioned ? "" : "CONCURRENTLY ",
                          table_.str(), join(key, ", "))};
}

std::vector<RowFinder::Key> RowFinder::keys_of(std::span<const Receipt* const> receipts) const {
  std::vector<Key> keys;
  keys.reserve(receipts.size());
  for (const auto* receipt : receipts) {
    auto& key = keys.emplace_back(Key{{0, receipt->row_id}});
    const auto& layout = *receipt->row.layout;
    for (std::size_t place = 1; place < columns_.size(); ++place) {
      const auto found = std::ranges::find(layout, columns_[place].name, &Column::name);
      if (found == layout.end() || not_in_receipts_.contains(found->name)) continue;
      // NULL in a column that takes none: the row is from before the column was filled.
      auto value = text_of(receipt->row, static_cast<std::size_t>(found - layout.begin()));
      if (value || columns_[place].nullable) key[place] = std::move(value);
    }
  }
  return keys;
}

std::vector<RowFinder::Selection> RowFinder::select(std::span<const Key> keys) const {
  std::map<std::vector<std::size_t>, std::vector<std::vector<std::optional<std::string>>>> values_by_places;
  std::vector<std::size_t> places;
  for (const auto& key : keys) {
    places.clear();
    for (const auto& entry : key) places.push_back(entry.first);
    auto& arrays = values_by_places[places];
    arrays.resize(places.size());
    for (std::size_t index = 0; const auto& entry : key) arrays[index++].push_back(entry.second);
  }
  std::vector<Selection> selections;
  for (const auto& [known, arrays] : values_by_places) {
    auto& selection = selections.emplace_back(Selection{condition_for(known)});
    for (const auto& values : arrays) selection.parameters.push_back(array_literal(values));
  }
  return selections;
}

RowFinder::Selection RowFinder::select_none() const {
  std::vector<std::size_t> places(columns_.size());
  std::iota(places.begin(), places.end(), 0);
  return {condition_for(places), PgConnection::Parameters(places.size(), "{}")};
}

std::string RowFinder::condition_for(std::span<const std::size_t> places) const {
  if (columns_.size() == 1) return fmt::format("outbox.{} {} ANY ($2)", quote_name(columns_.front().name), id_equals());
  std::vector<std::string> typing;
  std::vector<std::string> arrays;
  std::vector<std::string> names;
  std::vector<std::string> matches;
  std::vector<std::string> twins;
  std::vector<std::string> differences;
  for (std::size_t place = 0; place < columns_.size(); ++place) {
    const auto name = quote_name(columns_[place].name);
    const auto& equals = columns_[place].equals;
    const auto same_as = [&](std::string_view other, bool nullable) {
      return fmt::format("(outbox.{0} {1} {2}.{0}{3})", name, equals, other,
                         nullable ? fmt::format(" OR outbox.{0} IS NULL AND {1}.{0} IS NULL", name, other) : "");
    };
    if (std::ranges::count(places, place) == 0) {
      differences.push_back(same_as("twin", true) + " IS NOT TRUE");
      continue;
    }
    const bool nullable = place > 0 && columns_[place].nullable;
    names.push_back(name);
    arrays.push_back(fmt::format("${}", arrays.size() + 2));
    typing.push_back(fmt::format("outbox.{} {} ANY ({})", name, equals, arrays.back()));
    matches.push_back(same_as("sent", nullable));
    twins.push_back(same_as("twin", nullable));
  }
  // The first part only gives each array its column's type, whatever that is by now. As real conditions, these would
  // make an index try every combination of the arrays.
  auto condition = fmt::format("(true OR {}) AND EXISTS (SELECT FROM unnest({}) sent ({}) WHERE {})",
                               join(typing, " OR "), join(arrays, ", "), join(names, ", "), join(matches, " AND "));
  if (differences.empty()) return condition;
  // Part of a key finds a row only if no other row shares it.
  return fmt::format("{} AND NOT EXISTS (SELECT FROM {} twin WHERE {} AND ({}))", condition, table_.sql(),
                     join(twins, " AND "), join(differences, " OR "));
}

// A key that includes the mark lets the application insert a sent row's id again.
std::string RowFinder::may_mark(const std::string& mark) const {
  if (std::ranges::count(columns_, mark, &KeyColumn::name) == 0) return "true";
  std::vector<std::string> same;
  same.reserve(columns_.size());
  for (const auto& column : columns_) {
    const auto name = quote_name(column.name);
    same.push_back(column.name == mark ? "marked." + name
                                       : fmt::format("marked.{0} {1} outbox.{0}", name, column.equals));
  }
  return fmt::format("NOT EXISTS (SELECT FROM {} marked WHERE {})", table_.sql(), join(same, " AND "));
}

void RowFinder::drop_outdated_values(PgConnection& sql, std::vector<Key>& keys) const {
  for (std::size_t place = 0; place < columns_.size(); ++place) {
    const auto value_of = [&](const Key& key) { return key.contains(place) ? key.at(place) : std::nullopt; };
    std::vector<std::string> values;
    for (const auto& key : keys) {
      if (const auto value = value_of(key)) values.push_back(*value);
    }
    const auto unfit = unfit_values(sql, table_, columns_[place], values);
    for (auto& key : keys) {
      if (const auto value = value_of(key); value && unfit.contains(*value)) key.erase(place);
    }
  }
  std::erase_if(keys, [](const Key& key) { return !key.contains(0); });
}

}  // namespace outbox
