#include "base/text.h"

#include <fmt/format.h>
#include <openssl/asn1.h>
#include <openssl/evp.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <functional>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/error.h"

namespace outbox {

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const auto first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return text.substr(text.size());
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lowercase(std::string_view text) {
  std::string result{text};
  for (char& letter : result) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return result;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (auto end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (auto at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

bool is_utf8(std::string_view text) {
  // The library takes a call for each letter, so it is spared the ASCII that most text consists of.
  if (std::reduce(text.begin(), text.end(), 0, std::bit_or{}) >> 7 == 0) return true;
  // With no destination this only validates. Like PostgreSQL and JSON parsers, it refuses surrogates and long forms.
  return ASN1_mbstring_copy(nullptr, reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()),
                            MBSTRING_UTF8, B_ASN1_UTF8STRING) > 0;
}

bool is_json(std::string_view text) {
  // The parser would pass over a byte-order mark, and take a NUL for the end.
  if (text.starts_with('\xEF') || text.find('\0') != std::string_view::npos) return false;
  // It would refuse half a surrogate pair, which the grammar allows and which cutting a string in JavaScript gives.
  return nlohmann::json::accept(text) ||
         nlohmann::json::accept(replace_all(replace_all(text, R"(\ud)", R"(\u0)"), R"(\uD)", R"(\u0)"));
}

std::string json_string(std::string_view text) { return nlohmann::json(text).dump(); }

// A CloudEvent has a dozen short strings, and the library sets up a document and a serializer for each.
void append_json_string(std::string& out, std::string_view text) {
  const auto needs_escape = [](unsigned char letter) { return letter < 0x20 || letter == '"' || letter == '\\'; };
  out += '"';
  // In pieces, since the library would make two copies of a large value.
  constexpr std::size_t kPiece = 64 << 10;
  while (!text.empty()) {
    auto size = std::min(text.size(), kPiece);
    while (size < text.size() && (static_cast<unsigned char>(text[size]) & 0xC0U) == 0x80U) ++size;
    const auto piece = text.substr(0, size);
    text.remove_prefix(size);
    if (std::ranges::none_of(piece, needs_escape)) {
      out += piece;
    } else {
      const auto quoted = json_string(piece);
      out.append(quoted, 1, quoted.size() - 2);
    }
  }
  out += '"';
}

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()), reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string padded{text.substr(0, text.find_last_not_of('=') + 1)};
  const auto digits = padded.size();
  if (digits % 4 == 1 || padded.find('=') != std::string::npos) return std::nullopt;
  padded.resize((digits + 3) / 4 * 4, '=');
  std::string bytes(padded.size(), '\0');
  if (EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                      reinterpret_cast<const unsigned char*>(padded.data()), static_cast<int>(padded.size())) < 0)
    return std::nullopt;
  bytes.resize(digits * 3 / 4);
  return bytes;
}

std::string to_hex(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string digits;
  digits.reserve(bytes.size() * 2);
  for (const char byte : bytes) {
    digits += kDigits[static_cast<unsigned char>(byte) / 16];
    digits += kDigits[static_cast<unsigned char>(byte) % 16];
  }
  return digits;
}

std::optional<std::string> from_hex(std::string_view digits) {
  if (digits.size() % 2 != 0) return std::nullopt;
  std::string bytes(digits.size() / 2, '\0');
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const auto byte = parse_integer<unsigned char>(digits.substr(2 * i, 2), 16);
    if (!byte) return std::nullopt;
    bytes[i] = static_cast<char>(*byte);
  }
  return bytes;
}

std::string percent_encoded(std::string_view text, std::string_view further) {
  std::string encoded;
  for (const char letter : text) {
    if (letter > ' ' && letter <= '~' && letter != '"' && letter != '%' &&
        further.find(letter) == std::string_view::npos) {
      encoded += letter;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<unsigned char>(letter));
    }
  }
  return encoded;
}

std::optional<std::string> percent_decoded(std::string_view text) {
  std::string result;
  for (auto percent = text.find('%'); percent != std::string_view::npos; percent = text.find('%')) {
    const auto byte = from_hex(text.substr(percent + 1, 2));
    // A NUL would end the value early in the C libraries that it is passed to.
    if (!byte || byte->empty() || byte->front() == '\0') return std::nullopt;
    result.append(text.substr(0, percent)).append(*byte);
    text.remove_prefix(percent + 3);
  }
  return result.append(text);
}

std::string cite(std::string_view text) {
  constexpr std::size_t kLongest = 100;
  // A connection string that was given to the wrong setting may hold a password.
  if (text.find("://") != std::string_view::npos || text.find("password=") != std::string_view::npos) {
    return "(a value like a connection string)";
  }
  if (text.size() <= kLongest) return fmt::format("\"{}\"", text);
  auto end = kLongest;
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xC0U) == 0x80U) --end;  // not inside a character
  return fmt::format("\"{}...\"", text.substr(0, end));
}

std::string shell_word(std::string_view text) {
  // Plain words stay bare, so that most hints read as a person would type them.
  const bool plain = !text.empty() && std::ranges::all_of(text, [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view{"_-./:=@"}.find(static_cast<char>(letter)) != std::string::npos;
  });
  return plain ? std::string{text} : "'" + replace_all(text, "'", R"('\'')") + "'";
}

std::string read_secret(const std::string& path, std::string_view setting) {
  constexpr std::size_t kLargest = 65536;
  std::ifstream file{path, std::ios::binary};
  // One bounded read: the path may be a pipe, or by mistake a huge file.
  std::string secret(kLargest, '\0');
  file.read(secret.data(), kLargest);
  // What does not look like a path may be the secret itself.
  if (!file.is_open() && errno != EACCES && !path.starts_with('/') && !path.starts_with('.')) {
    throw Error{Fault::login, fmt::format("the file that {} names does not exist", setting),
                "give the path of a file that holds the secret, and not the secret itself"};
  }
  if (!file.eof()) {
    throw Error{Fault::login,
                fmt::format("cannot read the secret in {}: {}", cite(path),
                            file.good() ? "the file is 64 KiB or larger" : std::strerror(errno)),
                "check the path and its permissions"};
  }
  secret.resize(static_cast<std::size_t>(file.gcount()));
  // What editors add. Other white space may be part of a password.
  if (secret.starts_with("\xEF\xBB\xBF")) secret.erase(0, 3);
  secret.erase(secret.find_last_not_of("\r\n") + 1);
  return secret;
}

}  // namespace outbox
