#pragma once

#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace outbox {

/// The whole of `text` must be the number.
template <typename Integer>
[[nodiscard]] std::optional<Integer> parse_integer(std::string_view text, int base = 10) {
  Integer value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return value;
}

[[nodiscard]] std::string_view trim(std::string_view text);
[[nodiscard]] std::string lowercase(std::string_view text);
[[nodiscard]] std::vector<std::string_view> split(std::string_view text, char separator);
[[nodiscard]] std::string join(std::span<const std::string> parts, std::string_view separator);
[[nodiscard]] std::string replace_all(std::string_view text, std::string_view from, std::string_view to);
[[nodiscard]] bool is_utf8(std::string_view text);
[[nodiscard]] inline bool has_form_of_uuid(std::string_view id) {
  return id.size() == 36 && id[8] == '-' && id[13] == '-' && id[18] == '-' && id[23] == '-';
}

/// Whether `text` is one JSON value and nothing else, so that it can be embedded in another as it is.
[[nodiscard]] bool is_json(std::string_view text);

/// `text`, which must be UTF-8, as a JSON string.
[[nodiscard]] std::string json_string(std::string_view text);
void append_json_string(std::string& out, std::string_view text);

[[nodiscard]] std::string to_base64(std::string_view bytes);
/// The padding may be missing.
[[nodiscard]] std::optional<std::string> from_base64(std::string_view text);
[[nodiscard]] std::string to_hex(std::string_view bytes);
[[nodiscard]] std::optional<std::string> from_hex(std::string_view digits);

/// Encodes a space, ", %, whatever is not printable ASCII, and the letters of `further`.
[[nodiscard]] std::string percent_encoded(std::string_view text, std::string_view further = "");
/// Nothing if a % starts no escape, or stands for NUL.
[[nodiscard]] std::optional<std::string> percent_decoded(std::string_view text);

/// Someone else's text for use in an error or log line: in quotes, shortened if it is long, and withheld if it
/// could hold a password.
[[nodiscard]] std::string cite(std::string_view text);

/// One word of a command that an operator will paste into a shell.
[[nodiscard]] std::string shell_word(std::string_view text);

/// The content of a file that holds one secret, without the line ending that editors add. Throws Error.
[[nodiscard]] std::string read_secret(const std::string& path, std::string_view setting);

}  // namespace outbox
