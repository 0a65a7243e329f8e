#include "publisher/broker/address.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"

namespace outbox {
namespace {

class MalformedUrl : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] void refuse(const std::string& cause) { throw MalformedUrl{"the URL " + cause}; }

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

[[noreturn]] void refuse_parameter(std::string_view name, std::string_view cause, std::string remedy) {
  throw Error{Fault::config, fmt::format("the URL's parameter {} {}", cite(name), cause), std::move(remedy)};
}

std::uint32_t whole_number(std::string_view name, std::string_view text, std::uint32_t most, std::string_view unit) {
  const auto value = parse_integer<std::uint32_t>(text);
  if (!value || *value > most)
    refuse_parameter(name, "is not a whole number in its range", fmt::format("give 0 to {} {}", most, unit));
  return *value;
}

void read_tls_parameter(const std::string& name, const std::string& value, BrokerAddress& address) {
  auto& options = address.options;
  const std::map<std::string, std::string*> files{
      {"cacertfile", &options.ca_file}, {"certfile", &options.cert_file}, {"keyfile", &options.key_file}};
  if (files.contains(name)) {
    if (!address.tls)
      refuse_parameter(name, "is for TLS", fmt::format("start the URL with {}://", address.protocol.tls_scheme));
    *files.at(name) = value;
  } else if (name == "verify" || name == "server_name_indication") {
    if (value == (name == "verify" ? "verify_peer" : address.host)) return;
    refuse_parameter(name, "is not served with that value, since the relay always verifies the broker by its host name",
                     "remove it, and give --amqp-ca if the system does not know the broker's CA");
  } else {
    refuse_parameter(
        name, "is not served",
        "remove it; the relay takes heartbeat, connection_timeout, channel_max, frame_max, auth_mechanism, "
        "cacertfile, certfile, keyfile and verify=verify_peer");
  }
}

// For these numbers, 0 means that the client has no wish.
void read_parameter(const std::string& name, const std::string& value, BrokerAddress& address) {
  using enum BrokerAddress::Login;
  auto& options = address.options;
  if (name == "heartbeat") {
    options.heartbeat = std::chrono::seconds{whole_number(name, value, 65'535, "seconds")};
  } else if (name == "connection_timeout") {
    if (const auto limit = whole_number(name, value, 3'600'000, "milliseconds"))
      options.connection_timeout = Duration{limit};
  } else if (name == "channel_max") {
    whole_number(name, value, 65'535, "channels");  // the relay opens one, so it is within any limit
  } else if (name == "frame_max") {
    if (const auto size = whole_number(name, value, 128 << 20, "bytes"))
      options.frame_size = Bytes{std::max(size, 8192U)};
  } else if (name == "auth_mechanism") {
    const auto mechanism = lowercase(value);
    if (mechanism != "plain" && mechanism != "external")
      refuse_parameter(name, "is not served with that value", "give plain or external");
    // A URL may list several.
    const auto login = mechanism == "plain" ? password : certificate;
    options.login = options.login == any || options.login == login ? login : any;
  } else {
    read_tls_parameter(name, value, address);
  }
}

}  // namespace

BrokerAddress BrokerAddress::parse(std::string_view url, const BrokerProtocol& protocol) try {
  url = trim(url);
  const auto scheme_end = url.find("://");
  const auto scheme = lowercase(url.substr(0, scheme_end));
  if (scheme_end == std::string_view::npos || (scheme != protocol.scheme && scheme != protocol.tls_scheme)) {
    refuse(fmt::format("does not start with {}:// or {}://", protocol.scheme, protocol.tls_scheme));
  }
  url.remove_prefix(scheme_end + 3);
  if (url.find("://") != std::string_view::npos) refuse("holds a second URL (repeat the setting instead)");

  BrokerAddress address{.protocol = protocol, .tls = scheme == protocol.tls_scheme};
  address.port = address.tls ? protocol.tls_port : protocol.port;
  // The last @ ends the credentials, so that no part of a password is ever taken for a host and logged.
  if (const auto at = url.rfind('@'); at != std::string_view::npos) {
    const auto credentials = url.substr(0, at);
    const auto colon = credentials.find(':');
    address.names_user = true;
    address.user = unescape(credentials.substr(0, colon));
    if (colon != std::string_view::npos) address.password = unescape(credentials.substr(colon + 1));
    url.remove_prefix(at + 1);
  }
  if (url.find('#') != std::string_view::npos) refuse("has a # after the host");
  const auto query = url.substr(std::min(url.find('?'), url.size()));
  url.remove_suffix(query.size());
  const auto slash = url.find('/');
  read_host_and_port(url.substr(0, slash), address);
  // By the specification a bare slash is the empty vhost, but nobody means that.
  if (slash != std::string_view::npos && slash + 1 < url.size()) address.vhost = unescape(url.substr(slash + 1));
  for (const auto parameter : split(query.substr(query.empty() ? 0 : 1), '&')) {
    const auto equals = std::min(parameter.find('='), parameter.size());
    if (parameter.empty()) continue;
    read_parameter(unescape(parameter.substr(0, equals)),
                   unescape(parameter.substr(std::min(equals + 1, parameter.size()))), address);
  }
  return address;
} catch (const MalformedUrl& malformed) {
  throw Error{
      Fault::config, malformed.what(),
      fmt::format("write {}://user:password@host:{}/vhost, and percent-encode special characters (% as %25, / as %2F)",
                  protocol.scheme, protocol.port)};
}

BrokerConfig BrokerConfig::at(const BrokerAddress& address) const {
  auto config = *this;
  const auto& options = address.options;
  if (options.heartbeat > 0s) config.heartbeat = *options.heartbeat;
  if (!options.ca_file.empty()) config.ca_file = options.ca_file;
  if (!options.cert_file.empty()) config.cert_file = options.cert_file;
  if (!options.key_file.empty()) config.key_file = options.key_file;
  return config;
}

// A certificate can serve for TLS alone, so it is the login only where no user is named, or no password is taken.
std::vector<BrokerAddress::Login> BrokerConfig::logins(const BrokerAddress& address) const {
  using Login = BrokerAddress::Login;
  if (address.options.login != Login::any) return {address.options.login};
  if (cert_file.empty()) return {Login::password};
  if (address.names_user || !password_file.empty()) return {Login::password, Login::certificate};
  return {Login::certificate, Login::password};
}

std::string BrokerConfig::password(const BrokerAddress& address) const {
  return password_file.empty() ? address.password : read_secret(password_file, "--amqp-password-file");
}

std::string BrokerAddress::str() const {
  const bool ipv6 = host.find(':') != std::string::npos;
  return fmt::format("{}://{}:{}/{}", tls ? protocol.tls_scheme : protocol.scheme, ipv6 ? "[" + host + "]" : host, port,
                     vhost == "/" ? "" : vhost);
}

}  // namespace outbox
