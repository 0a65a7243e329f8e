#include "cdc/store/parked_row.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/key_set.h"
#include "base/text.h"

namespace outbox {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kHexSuffix = "+hex";
constexpr std::string_view kReferenceSuffix = "+reference";
constexpr std::size_t kLargestValueOfALargeRow = 16 << 10;
/// These are stored, so they must never change.
constexpr std::array<std::pair<ColumnKind, std::string_view>, 6> kKindNames{{{ColumnKind::text, "text"},
                                                                             {ColumnKind::json, "json"},
                                                                             {ColumnKind::bytes, "bytes"},
                                                                             {ColumnKind::boolean, "boolean"},
                                                                             {ColumnKind::integer, "integer"},
                                                                             {ColumnKind::timestamp, "timestamp"}}};

[[noreturn]] void refuse(const std::string& cause) {
  throw Error{Fault::config, cause, "correct the entry; docs/parking.md describes it"};
}

}  // namespace

ParkedRow to_parked_row(const Event& event) {
  const auto& row = event.row;
  auto fields = Json::object();
  auto kinds = Json::object();
  const bool is_too_large = size_of(row) > kLargestCopiedRow;
  for (std::size_t index = 0; const auto& column : *row.layout) {
    const auto& value = row.values[index++];
    const bool bytes = column.kind == ColumnKind::bytes;
    const auto name = std::ranges::find(kKindNames, column.kind, &decltype(kKindNames)::value_type::first)->second;
    if (is_too_large && value && value->size() > kLargestValueOfALargeRow) {
      kinds[column.name] = fmt::format("{}{}", name, kReferenceSuffix);
      fields[column.name] =
          fmt::format("{} bytes in the outbox row, with the hash {:016x}", value->size(), stable_hash(*value));
      continue;
    }
    // jsonb holds neither a NUL nor invalid UTF-8, and such a value may be the very reason for the parking.
    const bool beyond_jsonb = value && !bytes && (!is_utf8(*value) || value->find('\0') != std::string::npos);
    kinds[column.name] = fmt::format("{}{}", name, beyond_jsonb ? kHexSuffix : "");
    fields[column.name] = nullptr;
    if (value) fields[column.name] = bytes || beyond_jsonb ? "\\x" + to_hex(*value) : *value;
  }
  // No column has an empty name. The table is not among the fields, so that a correction cannot lose it.
  if (event.from_table && row.table != 0) kinds[""]["table"] = row.table;
  if (!row.is_traceable) kinds[""]["untraceable"] = 1;
  if (event.from_other_tables != 0 && !fields.contains("")) kinds[""]["from_other_tables"] = event.from_other_tables;
  const auto dump = [](const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); };
  return {dump(fields), dump(kinds)};
}

// An operator may have edited the entry, so nothing about it is taken on trust.
void from_parked_row(const ParkedRow& parked, Event& event, std::vector<std::size_t>& references) {
  const auto fields = Json::parse(parked.fields, nullptr, false);
  const auto kinds = Json::parse(parked.kinds, nullptr, false);
  if (!fields.is_object() || !kinds.is_object()) refuse("its fields or kinds are not a JSON object");
  Layout layout;
  auto& row = event.row = {};
  const auto origin = [&](const char* name) {
    const auto found = kinds.value(Json::json_pointer{std::string{"//"} + name}, Json{});
    return found.is_number_unsigned() ? found.get<std::uint64_t>() : 0;
  };
  if (kinds.value("", Json{}).is_object()) {
    row.table = static_cast<TableNumber>(origin("table"));
    row.is_traceable = origin("untraceable") == 0;
    event.from_other_tables = origin("from_other_tables");
  }
  for (const auto& [name, field] : fields.items()) {
    const auto kind = kinds.value(name, Json("text"));
    const auto kind_name = kind.is_string() ? kind.get<std::string>() : "";
    const auto* known =
        std::ranges::find(kKindNames, replace_all(replace_all(kind_name, kHexSuffix, ""), kReferenceSuffix, ""),
                          &decltype(kKindNames)::value_type::second);
    if (known == kKindNames.end()) refuse(fmt::format("field {} is of no known kind", cite(name)));
    layout.push_back({name, known->first});
    auto& value = row.values.emplace_back();
    if (field.is_null()) continue;
    if (kind_name.ends_with(kReferenceSuffix)) {
      references.push_back(layout.size() - 1);
      continue;
    }
    value = field.is_string() ? field.get<std::string>() : field.dump();
    if (known->first != ColumnKind::bytes && !kind_name.ends_with(kHexSuffix)) continue;
    value = value->starts_with("\\x") ? from_hex(std::string_view{*value}.substr(2)) : std::nullopt;
    if (!value) refuse(fmt::format("field {} is not \\x and hex digits", cite(name)));
  }
  row.layout = std::make_shared<const Layout>(std::move(layout));
}

}  // namespace outbox
