#include "publisher/amqp/header_table.h"

#include <fmt/core.h>

#include "base/error.h"

namespace outbox {

amqp_bytes_t short_string(std::string_view what, std::string_view text) {
  constexpr std::size_t kLongest = 255;
  if (text.size() > kLongest) {
    throw InvalidEvent{fmt::format("its {} has {} bytes, and AMQP allows {}", what, text.size(), kLongest)};
  }
  return to_amqp(text);
}

amqp_table_t AmqpTable::convert(const HeaderTable& headers) {
  auto& entries = tables_.emplace_back();
  entries.reserve(headers.size());
  for (const auto& header : headers)
    entries.push_back({short_string("header name", header.name), convert(header.value)});
  return {static_cast<int>(entries.size()), entries.data()};
}

amqp_field_value_t AmqpTable::convert(const HeaderValue& value) {
  const auto* content = &value.content;
  if (const auto* text = std::get_if<std::string>(content)) return {AMQP_FIELD_KIND_UTF8, {.bytes = to_amqp(*text)}};
  if (const auto* integer = std::get_if<std::int64_t>(content)) return {AMQP_FIELD_KIND_I64, {.i64 = *integer}};
  if (const auto* flag = std::get_if<bool>(content)) return {AMQP_FIELD_KIND_BOOLEAN, {.boolean = *flag ? 1 : 0}};
  if (const auto* real = std::get_if<double>(content)) return {AMQP_FIELD_KIND_F64, {.f64 = *real}};
  if (const auto* table = std::get_if<HeaderTable>(content)) return {AMQP_FIELD_KIND_TABLE, {.table = convert(*table)}};
  if (const auto* array = std::get_if<HeaderValue::Array>(content)) {
    auto& items = arrays_.emplace_back();
    for (const auto& item : *array) items.push_back(convert(item));
    return {AMQP_FIELD_KIND_ARRAY, {.array = {static_cast<int>(items.size()), items.data()}}};
  }
  return {AMQP_FIELD_KIND_VOID, {}};
}

}  // namespace outbox
