#include "publisher/http/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

namespace outbox {

void EndpointConfig::set_url(std::string_view text) {
  url = trim(text);
  if (url.empty()) return;
  const auto parsed = HttpOrigin::of(url);
  // A password with a slash in it would be taken for a host and a port, which are logged.
  const auto authority = std::string_view{url}.substr(0, url.find_first_of("/?#", url.find("//") + 2));
  const bool hides_login = authority.find('@') == std::string_view::npos && std::ranges::count(authority, ':') > 1 &&
                           url.substr(0, url.find('?')).find('@') != std::string::npos;
  if (!parsed || hides_login || url.find('#') != std::string::npos) {
    throw Error{Fault::config, "the value is not an http:// or https:// URL",
                "write https://host/path, and percent-encode spaces, #, and any / or @ in a password or a path"};
  }
  origin = *parsed;
}

void require_settable_header(std::string_view name) {
  const auto is_token = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view{"!#$%&'*+-.^_`|~"}.find(static_cast<char>(letter)) != std::string::npos;
  };
  if (name.empty() || !std::ranges::all_of(name, is_token))
    throw Error{Fault::config, "the text before the = is not the name of a header", "write NAME=VALUE, with no colon"};
  constexpr auto kOwn = std::to_array<std::string_view>({"content-type", "content-length", "transfer-encoding",
                                                         "connection", "expect", "upgrade", "idempotency-key",
                                                         "webhook-id", "webhook-timestamp", "webhook-signature"});
  const auto lower = lowercase(name);
  if (std::ranges::count(kOwn, lower) > 0 || lower.starts_with("ce-") || lower.starts_with("event-")) {
    throw Error{Fault::config, fmt::format("the relay sets header {} itself", name),
                "leave it out; --header adds an attribute, and --content-type describes the payload"};
  }
}

bool is_header_value(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char letter) { return letter >= ' ' && letter <= '~'; });
}

}  // namespace outbox
