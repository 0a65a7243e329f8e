#pragma once

#include <set>
#include <string>
#include <string_view>

#include "base/http_client.h"

namespace outbox {

struct EndpointConfig {
  std::string url;                ///< Never shown. Empty unless this destination is chosen.
  bool has_url_template = false;  ///< Then each message brings its URL, and `url` has a letter for each value.
  HttpOrigin origin;
  HttpHeaders headers;
  HttpHeaders header_templates;     ///< Each message brings their values.
  HttpHeaders header_files;         ///< Each value is a path.
  std::set<int> accepted_statuses;  ///< Beside 2xx.
  std::string signing_key_file;
  std::string ca_file;
  std::string cert_file;
  std::string key_file;
  std::size_t batch = 1;
  std::size_t concurrency = 1;
  Bytes max_request_size{1'000'000};  ///< Of a body.
  Duration timeout = 30s;

  /// Throws an Error that repeats nothing of `text`. Empty text chooses no endpoint.
  void set_url(std::string_view text);

  [[nodiscard]] HttpClient::Config client() const { return {timeout, ca_file, cert_file, key_file, true, concurrency}; }
};

/// Throws Error unless an operator may set a header of this name. It repeats only a name that is well-formed.
void require_settable_header(std::string_view name);

/// Whether `text` can be a header's value as it is.
[[nodiscard]] bool is_header_value(std::string_view text);

}  // namespace outbox
