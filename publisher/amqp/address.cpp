#include "publisher/amqp/address.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace outbox {
namespace {

[[noreturn]] void refuse(const std::string& cause) {
  throw Error{Fault::config, "the URL " + cause,
              "write amqp://user:password@host:5672/vhost, and percent-encode special characters (% as %25, / as %2F)"};
}

std::string unescape(std::string_view text) {
  auto decoded = percent_decoded(text);
  if (!decoded) refuse("has a % that starts no escape");
  return std::move(*decoded);
}

void read_host_and_port(std::string_view text, BrokerAddress& address) {
  if (const auto colon = text.rfind(':'); colon != std::string_view::npos && !text.ends_with(']')) {
    address.port = parse_integer<std::uint16_t>(text.substr(colon + 1)).value_or(0);
    if (address.port == 0) refuse("has a port that is not a number from 1 to 65535");
    text = text.substr(0, colon);
  }
  const bool bracketed = text.starts_with('[') && text.ends_with(']');
  if (bracketed) text = text.substr(1, text.size() - 2);
  // The host is logged, so nothing that could be a stray part of a password may pass for one.
  const bool well_formed = std::ranges::all_of(text, [&](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '.' || letter == '-' || letter == '_' || (bracketed && letter == ':');
  });
  if (!well_formed) refuse("has no valid host name (give several hosts as several URLs)");
  if (!text.empty()) address.host = text;
}

}  // namespace

BrokerAddress BrokerAddress::parse(std::string_view url) {
  url = trim(url);
  const auto scheme_end = url.find("://");
  const auto scheme = lowercase(url.substr(0, scheme_end));
  if (scheme_end == std::string_view::npos || (scheme != "amqp" && scheme != "amqps")) {
    refuse("does not start with amqp:// or amqps://");
  }
  url.remove_prefix(scheme_end + 3);
  if (url.find("://") != std::string_view::npos) refuse("holds a second URL (repeat the setting instead)");

  BrokerAddress address;
  address.tls = scheme == "amqps";
  if (address.tls) address.port = 5671;
  // The last @ ends the credentials, so that no part of a password is ever taken for a host and logged.
  if (const auto at = url.rfind('@'); at != std::string_view::npos) {
    const auto credentials = url.substr(0, at);
    const auto colon = credentials.find(':');
    address.names_user = true;
    address.user = unescape(credentials.substr(0, colon));
    if (colon != std::string_view::npos) address.password = unescape(credentials.substr(colon + 1));
    url.remove_prefix(at + 1);
  }
  if (url.find_first_of("?#") != std::string_view::npos)
    refuse("has a query, but options such as --heartbeat are settings");
  const auto slash = url.find('/');
  read_host_and_port(url.substr(0, slash), address);
  // By the specification a bare slash is the empty vhost, but nobody means that.
  if (slash != std::string_view::npos && slash + 1 < url.size()) address.vhost = unescape(url.substr(slash + 1));
  return address;
}

std::string BrokerAddress::str() const {
  const bool ipv6 = host.find(':') != std::string::npos;
  return fmt::format("{}://{}:{}/{}", tls ? "amqps" : "amqp", ipv6 ? "[" + host + "]" : host, port,
                     vhost == "/" ? "" : vhost);
}

}  // namespace outbox
