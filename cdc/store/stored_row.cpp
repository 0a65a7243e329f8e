#include "cdc/store/stored_row.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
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

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

using Fields = std::map<std::string, std::optional<std::string_view>>;

/// As the library would write them, but without its copies. An entry's fingerprint is made from this text.
std::string dump(const Fields& fields) {
  std::size_t size = 0;
  for (const auto& [name, value] : fields) size += name.size() + value.value_or("").size();
  std::string text = "{";
  text.reserve(2 * size);
  for (const auto& [name, value] : fields) {
    text.append(text.size() > 1 ? "," : "").append(dump(Json(name))).append(value ? ":" : ":null");
    if (value) append_json_string(text, *value);
  }
  text += '}';
  return text;
}

}  // namespace

std::string name_of(SetAsideKind kind) {
  if (kind == SetAsideKind::scheduled) return "scheduled";
  return kind == SetAsideKind::parked ? "parked" : "deferred";
}

std::optional<SetAsideKind> kind_named(std::string_view name) {
  for (const auto kind : {SetAsideKind::parked, SetAsideKind::deferred, SetAsideKind::scheduled}) {
    if (name == name_of(kind)) return kind;
  }
  return std::nullopt;
}

StoredRow to_stored_row(const Event& event) {
  const auto& row = event.row;
  Fields fields;
  std::deque<std::string> rewritten;
  auto kinds = Json::object();
  const bool is_too_large = size_of(row) > kLargestCopiedRow;
  for (std::size_t index = 0; const auto& column : *row.layout) {
    const auto& value = row.values[index++];
    const auto key = replace_all(column.name, {"\0", 1}, "\\0");  // a member of a logical message can have one
    const bool bytes = column.kind == ColumnKind::bytes;
    const auto name = std::ranges::find(kKindNames, column.kind, &decltype(kKindNames)::value_type::first)->second;
    if (is_too_large && value && value->size() > kLargestValueOfALargeRow) {
      kinds[key] = fmt::format("{}{}", name, kReferenceSuffix);
      fields[key] = rewritten.emplace_back(
          fmt::format("{} bytes in the outbox row, with the hash {:016x}", value->size(), stable_hash(*value)));
      continue;
    }
    // jsonb holds neither a NUL nor invalid UTF-8, and such a value may be the very reason for the parking.
    const bool beyond_jsonb = value && !bytes && (!is_utf8(*value) || value->find('\0') != std::string::npos);
    kinds[key] = fmt::format("{}{}", name, beyond_jsonb ? kHexSuffix : "");
    fields[key] = value;
    if (value && (bytes || beyond_jsonb)) fields[key] = rewritten.emplace_back("\\x" + to_hex(*value));
  }
  // No column has an empty name. The table is not among the fields, so that a correction cannot lose it.
  if (event.from_table && row.table != 0) kinds[""]["table"] = row.table;
  if (!row.is_traceable) kinds[""]["untraceable"] = 1;
  if (event.from_other_tables != 0 && !fields.contains("")) kinds[""]["from_other_tables"] = event.from_other_tables;
  return {dump(fields), dump(kinds)};
}

SetAsideRef ref_in(const Result& result, int row) {
  SetAsideRef ref{.entry = result.number("entry", row),
                  .placement = {kind_named(result.text("kind", row)).value_or(SetAsideKind::deferred),
                                result.flag("unwanted", row)},
                  .route = static_cast<Route>(result.number("route", row)),
                  .size = {static_cast<std::uint64_t>(result.number("bytes", row))}};
  if (const auto key = parse_integer<std::int64_t>(result.text("ordering_key", row)))
    ref.key = static_cast<OrderingKey>(*key);
  return ref;
}

// jsonb_each_text lets a correction give a JSON value, such as the headers, without quoting it as a string. The row
// without a name comes last, and has the rest of the entry.
std::string StoredEventReader::sql(std::string_view entries, std::string_view further) {
  return fmt::format(R"(
    SELECT field.*, {}, commit_lsn, commit_time, ordinal, from_table{},
           CASE WHEN key IS NULL THEN kinds END AS kinds, CASE WHEN key IS NULL THEN reason END AS reason
      FROM ({} OFFSET 0) entries,
           LATERAL (SELECT * FROM jsonb_each_text(CASE jsonb_typeof(fields) WHEN 'object' THEN fields END) UNION ALL SELECT NULL, NULL) field)",
                     kRefColumns, further, entries);
}

std::optional<Event> StoredEventReader::take(const Result& result, int row) {
  if (const auto name = result.value(0, row)) {
    add_field(*name, result.value(1, row));
    return std::nullopt;
  }
  Event event{.ordinal = static_cast<std::uint64_t>(result.number("ordinal", row)),
              .set_aside = ref_in(result, row),
              .from_table = result.flag("from_table", row)};
  event.set_aside->reason_hash = stable_hash(result.text("reason", row));
  if (const auto time = parse_time(result.text("commit_time", row)))
    event.transaction = {result.lsn("commit_lsn", row), time->time};
  try {
    decode(result.text("kinds", row), event);
  } catch (const Error& error) {
    const auto& ref = *event.set_aside;
    throw Error{error.fault(), fmt::format("{} entry {}: {}", name_of(ref.placement.kind), ref.entry, error.cause()),
                error.remedy()};
  }
  return event;
}

void StoredEventReader::add_field(std::string_view name, std::optional<std::string_view> value) {
  names_.push_back({std::string{name}});
  values_.emplace_back(value);
}

void StoredEventReader::decode(std::string_view kinds_text, Event& event) {
  auto layout = std::exchange(names_, {});
  auto& row = event.row = {.values = std::exchange(values_, {})};
  references_.clear();
  const auto kinds = Json::parse(kinds_text, nullptr, false);
  if (!kinds.is_object()) refuse("its kinds are not a JSON object");
  if (const auto origin = kinds.find(""); origin != kinds.end() && origin->is_object()) {
    const auto number = [&](const char* name) {
      const auto found = origin->value(name, Json{});
      return found.is_number_unsigned() ? found.get<std::uint64_t>() : 0;
    };
    row.table = static_cast<TableNumber>(number("table"));
    row.is_traceable = number("untraceable") == 0;
    event.from_other_tables = number("from_other_tables");
  }
  for (std::size_t index = 0; index < layout.size(); ++index) {
    auto& [name, kind] = layout[index];
    const auto given = kinds.value(name, Json("text"));
    const auto kind_name = given.is_string() ? given.get<std::string>() : "";
    const auto* known = std::ranges::find(kKindNames, std::string_view{kind_name}.substr(0, kind_name.find('+')),
                                          &decltype(kKindNames)::value_type::second);
    if (known == kKindNames.end()) refuse(fmt::format("field {} is of no known kind", cite(name)));
    kind = known->first;
    auto& value = row.values[index];
    if (value && kind_name.ends_with(kReferenceSuffix)) {
      references_.push_back(index);
      value.reset();
    }
    if (!value || (kind != ColumnKind::bytes && !kind_name.ends_with(kHexSuffix))) continue;
    value = value->starts_with("\\x") ? from_hex(std::string_view{*value}.substr(2)) : std::nullopt;
    if (!value) refuse(fmt::format("field {} is not \\x and hex digits", cite(name)));
  }
  if (!last_layout_ || *last_layout_ != layout) last_layout_ = std::make_shared<const Layout>(std::move(layout));
  row.layout = last_layout_;
}

}  // namespace outbox
