#include "relay/mapping/json_headers.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"

namespace outbox {
namespace {

/// Encoders recurse, in the relay and in every consumer.
constexpr std::size_t kDeepest = 16;
/// Refused before it is parsed, which would take many times its size in memory.
constexpr std::size_t kLongestText = 1 << 20;

/// The digits of a number without the zeros at either end.
std::string significant_digits(std::string_view number) {
  std::string digits{number.substr(0, number.find_first_of("eE"))};
  std::erase_if(digits, [](char letter) { return letter == '-' || letter == '.'; });
  digits.erase(digits.find_last_not_of('0') + 1);
  return digits.erase(0, digits.find_first_not_of('0'));
}

/// A SAX handler, because a document would already have rounded its numbers.
class HeaderBuilder final : public nlohmann::json::json_sax_t {
 public:
  HeaderValue result;

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add({value}); }
  bool number_integer(std::int64_t value) override { return add({value}); }
  bool number_unsigned(std::uint64_t value) override {
    if (value > std::numeric_limits<std::int64_t>::max()) return add({std::to_string(value)});
    return add({static_cast<std::int64_t>(value)});
  }
  bool number_float(double value, const std::string& token) override {
    // A double is used only if it prints as the same digits.
    const bool exact = token.find_first_of(".eE") != std::string::npos &&
                       significant_digits(token) == significant_digits(fmt::format("{}", value));
    return exact ? add({value}) : add({token});
  }
  bool string(std::string& value) override { return add({std::move(value)}); }
  bool binary(binary_t&) override { return false; }
  bool start_object(std::size_t) override { return open({HeaderTable{}}); }
  bool start_array(std::size_t) override { return open({HeaderValue::Array{}}); }
  bool end_array() override { return close(); }

  bool key(std::string& name) override {
    std::get<HeaderTable>(open_.back().content).push_back({std::move(name)});
    return true;
  }

  bool end_object() override {
    auto& members = std::get<HeaderTable>(open_.back().content);
    // A json column can repeat a name, and consumers would disagree on which value counts.
    std::ranges::sort(members, {}, &Header::name);
    if (const auto twin = std::ranges::adjacent_find(members, {}, &Header::name); twin != members.end()) {
      throw InvalidEvent{fmt::format("its headers have two members named {}", cite(twin->name))};
    }
    return close();
  }

  // The parser's own message quotes the text.
  bool parse_error(std::size_t position, const std::string&, const nlohmann::json::exception&) override {
    throw InvalidEvent{fmt::format("its headers are not valid JSON (near byte {})", position)};
  }

 private:
  bool open(HeaderValue container) {
    if (open_.size() == kDeepest) throw InvalidEvent{fmt::format("its headers nest deeper than {} levels", kDeepest)};
    open_.push_back(std::move(container));
    return true;
  }

  bool close() {
    auto finished = std::move(open_.back());
    open_.pop_back();
    return add(std::move(finished));
  }

  bool add(HeaderValue value) {
    if (open_.empty()) {
      result = std::move(value);
    } else if (auto* members = std::get_if<HeaderTable>(&open_.back().content)) {
      members->back().value = std::move(value);
    } else {
      std::get<HeaderValue::Array>(open_.back().content).push_back(std::move(value));
    }
    return true;
  }

  std::vector<HeaderValue> open_;
};

/// What languages print for an empty map or for no value, as JSON or not: PHP writes `[]`, and serializes to the last
/// two.
bool spells_none(std::string_view text) {
  constexpr auto kSpellings =
      std::to_array<std::string_view>({"", "{}", "[]", "null", "none", "nil", "undefined", "a:0:{}", "n;"});
  text = trim(text);
  return text.size() < 10 && std::ranges::count(kSpellings, lowercase(text)) > 0;
}

}  // namespace

HeaderTable parse_headers(std::string_view json) {
  if (json.size() > kLongestText) {
    throw InvalidEvent{
        fmt::format("its headers have {} bytes, far more than fits a frame size or a request's head", json.size())};
  }
  if (spells_none(json)) return {};
  HeaderBuilder builder;
  nlohmann::json::sax_parse(json, &builder);
  auto& content = builder.result.content;
  if (auto* members = std::get_if<HeaderTable>(&content)) return std::move(*members);
  // This also finds `[ ]`, and a spelling that was encoded as JSON once more.
  if (spells_none(header_text(builder.result))) return {};
  throw InvalidEvent{"its headers are not a JSON object"};
}

}  // namespace outbox
