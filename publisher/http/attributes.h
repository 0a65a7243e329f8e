#pragma once

#include <functional>
#include <string_view>

#include "base/message.h"

namespace outbox {

/// Calls `add` with each extension attribute that stands for a header or a property of the message. Its value is a
/// boolean, a 32-bit integer, or UTF-8 text without control characters, as CloudEvents demands.
///
/// An attribute has the header's letters and digits for its name, in lower case. A header that cannot be one goes, as
/// it is, in the JSON object that the attribute `outboxheaders` holds. So nothing is lost, and no header of a row can
/// pass for something else. Throws InvalidEvent for text that is not UTF-8.
void for_each_extension(const Message& message, const std::function<void(std::string_view, const HeaderValue&)>& add);

}  // namespace outbox
