#include "publisher/http/credentials.h"

#include <fmt/core.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <array>
#include <sstream>

#include "base/error.h"
#include "base/text.h"

namespace outbox {
namespace {

std::string hmac_sha256(std::string_view key, std::string_view text) {
  std::array<unsigned char, 32> digest{};
  HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), reinterpret_cast<const unsigned char*>(text.data()),
       text.size(), digest.data(), nullptr);
  return {digest.begin(), digest.end()};
}

std::vector<std::string> read_signing_keys(const std::string& path) {
  constexpr std::string_view kPrefix = "whsec_";
  constexpr std::size_t kShortestKey = 24;
  const Error unfit{
      Fault::login, fmt::format("{} does not hold signing keys", cite(path)),
      "each is whsec_ and the base64 of at least 24 bytes, as from: echo whsec_$(openssl rand -base64 32)"};
  std::vector<std::string> keys;
  std::istringstream words{read_secret(path, "--http-signing-key-file")};
  for (std::string word; words >> word;) {
    auto key = from_base64(word.substr(word.starts_with(kPrefix) ? kPrefix.size() : 0));
    if (!key || key->size() < kShortestKey) throw Error{unfit};
    keys.push_back(std::move(*key));
  }
  if (keys.empty()) throw Error{unfit};
  return keys;
}

std::string read_header_value(const std::string& name, const std::string& path) {
  std::string value{trim(read_secret(path, "--http-header-file " + name))};
  const bool lacks_scheme = lowercase(name) == "authorization" && value.find(' ') == std::string::npos;
  // A scheme alone is what a script leaves when it gets no token.
  if (is_header_value(value) && !(lacks_scheme && lowercase(value) == "bearer"))
    return lacks_scheme ? "Bearer " + value : value;
  throw Error{Fault::login, fmt::format("{} does not hold a value for header {}", cite(path), name),
              "it must be one line of ASCII text, such as a token"};
}

/// A full stop separates the parts of what is signed, so the id may have none. A receiver may drop a request whose id
/// it knows, so two batches share one only if they hold the same events.
std::string webhook_id(std::span<const EncodedEvent> events) {
  if (events.size() == 1) return percent_encoded(events.front().id, ".");
  std::string ids;
  for (const auto& event : events) (ids += event.id) += '\0';
  return "batch_" + to_hex(hmac_sha256("batch", ids).substr(0, 16));
}

}  // namespace

Credentials Credentials::read(const EndpointConfig& config) {
  Credentials credentials{config.headers};
  for (const auto& [name, path] : config.header_files)
    credentials.headers.emplace_back(name, read_header_value(name, path));
  if (!config.signing_key_file.empty()) credentials.signing_keys = read_signing_keys(config.signing_key_file);
  return credentials;
}

void Credentials::add_to(HttpRequest& request, std::span<const EncodedEvent> events, Timestamp now) const {
  request.headers.insert(request.headers.end(), headers.begin(), headers.end());
  if (signing_keys.empty()) return;
  const auto id = webhook_id(events);
  const auto seconds = std::to_string(now.time_since_epoch() / 1s);
  const auto content = fmt::format("{}.{}.{}", id, seconds, request.body);
  std::vector<std::string> signatures;
  signatures.reserve(signing_keys.size());
  for (const auto& key : signing_keys) signatures.push_back("v1," + to_base64(hmac_sha256(key, content)));
  request.headers.insert(
      request.headers.end(),
      {{"webhook-id", id}, {"webhook-timestamp", seconds}, {"webhook-signature", join(signatures, " ")}});
}

}  // namespace outbox
