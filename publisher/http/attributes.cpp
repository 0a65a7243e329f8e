#include "publisher/http/attributes.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace outbox {
namespace {

/// CloudEvents advises it, and Event Grid insists.
constexpr std::size_t kLongestAttributeName = 20;

constexpr auto kContextNames =
    std::to_array<std::string_view>({"id", "source", "specversion", "type", "datacontenttype", "dataschema", "subject",
                                     "time", "data", "database64", "partitionkey", "traceparent", "tracestate"});

/// Empty if the header can have no attribute of its own.
std::string attribute_name(std::string_view header) {
  std::string name;
  for (const char letter : header) {
    if (static_cast<unsigned char>(letter) >= 0x80) return {};
    if (letter >= 'A' && letter <= 'Z') name += static_cast<char>(letter - 'A' + 'a');
    if ((letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9')) name += letter;
  }
  // The mapping lets no row have a header that starts with outbox_.
  const bool poses_as_ours = (name.starts_with("outbox") && !header.starts_with("outbox_")) ||
                             (name == "aggregatetype" && header != "aggregate_type") ||
                             (name == "aggregateid" && header != "aggregate_id");
  const bool is_unfit = name.size() > kLongestAttributeName || std::ranges::count(kContextNames, name) > 0;
  return poses_as_ours || is_unfit ? "" : name;
}

bool has_control_character(std::string_view text) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    if (byte < 0x20 || byte == 0x7F || (byte == 0xC2 && static_cast<unsigned char>(text[at + 1]) < 0xA0)) return true;
  }
  return false;
}

class Extensions {
 public:
  Extensions(const Message& message, const std::function<void(std::string_view, const HeaderValue&)>& add)
      : message_(message), add_(add) {}

  void add_header(const Header& header) {
    const auto& [name, value] = header;
    const auto* text = std::get_if<std::string>(&value.content);
    if (text != nullptr && !is_utf8(*text)) throw InvalidEvent{fmt::format("its header {} is not UTF-8", cite(name))};
    // A CloudEvent has these two among its own attributes.
    if (text != nullptr && !text->empty() && (name == "traceparent" || name == "tracestate") &&
        !has_control_character(*text)) {
      if (message_.format == Format::raw) add_(name, value);
    } else if (!add_as_attribute(header, text)) {
      others_.push_back(header);
    }
  }

  /// Usually a header of the same name has set the property.
  void add_property(const char* name, const std::string& value) {
    if (value.empty()) return;
    const auto header = std::ranges::find(message_.headers, name, &Header::name);
    if (header == message_.headers.end()) return add_header({name, {value}});
    if (header_text(header->value) != value) add_header({fmt::format("outbox_{}", name), {value}});
  }

  void finish() {
    if (!others_.empty()) add_("outboxheaders", {header_json({std::move(others_)})});
  }

 private:
  bool add_as_attribute(const Header& header, const std::string* text) {
    const auto& content = header.value.content;
    if (std::holds_alternative<std::monostate>(content)) return false;
    if (text != nullptr && (text->empty() || has_control_character(*text))) return false;
    auto name = attribute_name(header.name);
    if (name.empty() || !taken_.insert(name).second) return false;
    const auto* number = std::get_if<std::int64_t>(&content);
    if (text != nullptr || std::holds_alternative<bool>(content) ||
        (number != nullptr && std::in_range<std::int32_t>(*number))) {
      add_(name, header.value);
    } else {
      add_(name, {header_text(header.value)});
    }
    return true;
  }

  const Message& message_;
  const std::function<void(std::string_view, const HeaderValue&)>& add_;
  std::set<std::string> taken_;
  HeaderTable others_;
};

}  // namespace

void for_each_extension(const Message& message, const std::function<void(std::string_view, const HeaderValue&)>& add) {
  Extensions extensions{message, add};
  for (const auto& header : message.headers) extensions.add_header(header);
  extensions.add_property("correlation_id", message.correlation_id);
  extensions.add_property("reply_to", message.reply_to);
  extensions.add_property("content_encoding", message.content_encoding);
  extensions.add_property("app_id", message.app_id);
  extensions.add_property("priority", message.priority);
  extensions.add_property("expiration", message.expiration);
  extensions.finish();
}

}  // namespace outbox
