#pragma once

#include <string_view>

#include "base/event.h"

namespace outbox {

/// The content of a logical message as a row, with a column for each member of its JSON object. `payload` and `headers`
/// keep their bytes. Any other content gives the single column kUnreadableContent, so that it can be parked whole.
/// The row shares `layout` if that fits; otherwise `layout` is replaced.
[[nodiscard]] Row row_of_message(std::string_view content, std::shared_ptr<const Layout>& layout);

}  // namespace outbox
