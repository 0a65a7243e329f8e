#include "relay/mapping/properties.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace outbox {
namespace {

struct PropertyField {
  std::string_view name;
  std::string Message::* value;
};

/// In the order of Property.
constexpr auto kProperties = std::to_array<PropertyField>({{"type", &Message::type},
                                                           {"correlation_id", &Message::correlation_id},
                                                           {"reply_to", &Message::reply_to},
                                                           {"content_type", &Message::content_type},
                                                           {"content_encoding", &Message::content_encoding},
                                                           {"app_id", &Message::app_id},
                                                           {"priority", &Message::priority},
                                                           {"expiration", &Message::expiration}});

/// Ten years, which is RabbitMQ's limit.
constexpr std::uint64_t kLongestExpiration = 315'360'000'000;

const PropertyField& field_of(Property property) { return kProperties[static_cast<std::size_t>(property)]; }

bool is_number_up_to(std::uint64_t most, std::string_view text) {
  return text.size() <= kLongestProperty && parse_integer<std::uint64_t>(text).value_or(most + 1) <= most;
}

}  // namespace

std::string_view name_of(Property property) { return field_of(property).name; }

std::optional<Property> find_property(std::string_view name) {
  const auto* found = std::ranges::find(kProperties, name, &PropertyField::name);
  return found == kProperties.end() ? std::nullopt : std::optional{static_cast<Property>(found - kProperties.begin())};
}

std::string list_properties() {
  std::vector<std::string> names;
  names.reserve(kProperties.size());
  for (const auto& property : kProperties) names.emplace_back(property.name);
  return join(names, ", ");
}

std::optional<std::string_view> wanted_instead(Property property, std::string_view value) {
  if (value.empty()) return std::nullopt;
  if (property == Property::priority && !is_number_up_to(255, value)) return "a whole number from 0 to 255";
  if (property == Property::expiration && !is_number_up_to(kLongestExpiration, value))
    return "a whole number of milliseconds, up to ten years";
  // This name stands for a consumer on the publisher's own channel, and the relay has none.
  if (property == Property::reply_to && value == "amq.rabbitmq.reply-to") return "the name of a real queue";
  return std::nullopt;
}

void set_property(Property property, std::string value, Message& message) {
  if (const auto wanted = wanted_instead(property, value))
    throw InvalidEvent{fmt::format("its {}, {}, is not {}", name_of(property), cite(value), *wanted)};
  message.*field_of(property).value = std::move(value);
}

void set_property_from(const Header& header, Message& message) {
  if (header.name != "correlation_id" && header.name != "reply_to" && header.name != "content_type") return;
  auto& property = message.*field_of(*find_property(header.name)).value;
  const auto& content = header.value.content;
  if (const auto* text = std::get_if<std::string>(&content)) {
    property = *text;
  } else if (const auto* number = std::get_if<std::int64_t>(&content)) {
    property = std::to_string(*number);
  } else if (!std::holds_alternative<std::monostate>(content)) {
    message.adjustments.push_back(
        {Adjustment::Kind::property,
         fmt::format("its header {} is neither text nor a whole number, so it does not set that property",
                     header.name)});
  }
}

void move_long_properties(Message& message) {
  for (const auto& [name, field] : kProperties) {
    if ((message.*field).size() <= kLongestProperty) continue;
    auto value = std::exchange(message.*field, {});
    std::string header{name};
    if (message.text_header(name) != value) {
      // The row may use that name for something else. Names with our prefix are always free.
      if (std::ranges::count(message.headers, name, &Header::name) > 0) header.insert(0, "outbox_");
      message.headers.push_back({header, {std::move(value)}});
    }
    message.adjustments.push_back(
        {Adjustment::Kind::property,
         fmt::format("its {} has over {} bytes, so it goes in the header {} and not in the property", name,
                     kLongestProperty, header)});
  }
}

}  // namespace outbox
