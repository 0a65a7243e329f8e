#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "base/message.h"

namespace outbox {

/// The properties that a message can do without, and that --property can set.
enum class Property { type, correlation_id, reply_to, content_type, content_encoding, app_id, priority, expiration };

/// In bytes.
inline constexpr std::size_t kLongestProperty = 255;

[[nodiscard]] std::string_view name_of(Property property);
[[nodiscard]] std::optional<Property> find_property(std::string_view name);
[[nodiscard]] std::string list_properties();

/// Nothing if the broker takes `value` for this property. Otherwise what it would take.
[[nodiscard]] std::optional<std::string_view> wanted_instead(Property property, std::string_view value);

/// Empty text leaves the property out. Throws InvalidEvent if the broker would refuse the value.
void set_property(Property property, std::string value, Message& message);

/// Three of a row's headers also set the property of their name. Does nothing for any other.
void set_property_from(const Header& header, Message& message);

/// Moves each property that is too long into a header of its name, and notes that in the message.
void move_long_properties(Message& message);

}  // namespace outbox
