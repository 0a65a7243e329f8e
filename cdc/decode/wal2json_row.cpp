#include "cdc/decode/wal2json_row.h"

#include "base/big_endian.h"
#include "base/text.h"
#include "cdc/decode/types.h"

namespace outbox {
namespace {

/// Where the string whose content starts `text` ends; its size if it does not.
std::size_t closing_quote(std::string_view text) {
  for (auto quote = text.find('"'); quote != std::string_view::npos; quote = text.find('"', quote + 1)) {
    // An odd number of backslashes before a quote escapes it.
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

/// PostgreSQL's JSON escapes stand only for ASCII.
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

}  // namespace

// Inside a string the quotes of these keys would be escaped, so a match can only be the key.
void Wal2jsonRow::read(std::string_view frame) {
  constexpr std::string_view kValueKey = R"(,"value":)";
  FrameReader in{frame};
  in.bytes(frame.find(R"(,"schema":)"));  // what the transaction's first frame has said already
  in.letter();
  shape = "{";
  values.clear();
  for (auto key = in.rest().find(kValueKey); key != std::string_view::npos; key = in.rest().find(kValueKey)) {
    shape.append(in.bytes(key + kValueKey.size())) += '0';
    const auto rest = in.rest();
    values.push_back(in.bytes(rest.starts_with('"') ? closing_quote(rest.substr(1)) + 2 : rest.find('}')));
  }
  shape += in.rest();
}

std::optional<std::string> from_wal2json_value(ColumnKind kind, std::string_view json) {
  if (json == "null") return std::nullopt;
  // A number keeps its digits. A double would round a bigint or a numeric.
  if (!json.starts_with('"')) {
    const bool number = !json.empty() && json.find_first_not_of("0123456789+-.eE") == std::string_view::npos;
    if (!number && json != "true" && json != "false") FrameReader::damaged("wal2json sent an invalid value");
    return std::string{json};
  }
  const auto escaped = json.substr(1, json.size() - 2);
  // Hex digits need no unescaping, and only a domain has the backslash before them.
  if (kind == ColumnKind::bytes) return to_row_value(kind, escaped.substr(escaped.starts_with('\\') ? 1 : 0));
  return kind == ColumnKind::boolean ? to_row_value(kind, escaped) : unescape_json(escaped);
}

}  // namespace outbox
