#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/timestamp.h"
#include "publisher/http/encoded_event.h"

namespace outbox {

/// The operator's headers and signing keys, as their files were at one moment.
struct Credentials {
  HttpHeaders headers;
  std::vector<std::string> signing_keys;  ///< Several while one replaces another.

  /// Blocks. Throws an Error that repeats nothing of a file's content.
  [[nodiscard]] static Credentials read(const EndpointConfig& config);

  /// Adds the headers, and with a key those of Standard Webhooks. `events` are what the request carries.
  void add_to(HttpRequest& request, std::span<const EncodedEvent> events, Timestamp now) const;
};

}  // namespace outbox
