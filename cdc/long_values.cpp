#include "cdc/long_values.h"

#include "base/big_endian.h"
#include "base/text.h"

namespace outbox {
namespace {

constexpr std::size_t kLong = 24;

/// Where the string whose content starts `text` ends; its size if it does not.
std::size_t closing_quote(std::string_view text) {
  for (auto quote = text.find('"'); quote != std::string_view::npos; quote = text.find('"', quote + 1)) {
    const auto backslashes = quote - (text.substr(0, quote).find_last_not_of('\\') + 1);
    if (backslashes % 2 == 0) return quote;
  }
  return text.size();
}

/// Reads what follows a backslash.
char read_escape(FrameReader& in) {
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  const char letter = in.letter();
  if (const auto known = kLetters.find(letter); known != std::string_view::npos) return kMeanings[known];
  const auto code = letter == 'u' ? parse_integer<unsigned>(in.bytes(4), 16) : std::nullopt;
  if (!code || *code >= 0x80) FrameReader::damaged("wal2json sent an unknown escape");
  return static_cast<char>(*code);
}

}  // namespace

LongValues::LongValues(std::string_view frame) {
  // Inside a string its quotes would be escaped, so this can only be the key.
  constexpr std::string_view kKey = R"(,"value":)";
  remainder.reserve(1024);
  escaped.reserve(16);
  for (auto key = frame.find(kKey); key != std::string_view::npos; key = frame.find(kKey)) {
    remainder += frame.substr(0, key + kKey.size());
    frame.remove_prefix(key + kKey.size());
    const auto size = frame.starts_with('"') ? closing_quote(frame.substr(1)) : 0;
    escaped.push_back(size < kLong ? "" : frame.substr(1, size));
    if (size < kLong) continue;
    remainder += '"';
    frame.remove_prefix(1 + size);
  }
  remainder += frame;
}

std::string unescape_json(std::string_view escaped) {
  std::string text;
  text.reserve(escaped.size());
  FrameReader in{escaped};
  for (auto backslash = escaped.find('\\'); backslash != std::string_view::npos; backslash = in.rest().find('\\')) {
    text += in.bytes(backslash);
    in.letter();
    text += read_escape(in);
  }
  text += in.rest();
  return text;
}

}  // namespace outbox
