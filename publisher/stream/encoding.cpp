#include "publisher/stream/encoding.h"

#include <fmt/core.h>

#include <bit>
#include <utility>

#include "base/text.h"
#include "publisher/broker/appearance.h"

namespace outbox::stream {
namespace {

/// The constructors of AMQP 1.0 that are used. Those of text have a form with a length of 8 bits, and one with 32.
enum class Tag : std::uint8_t {
  null = 0x40,
  yes = 0x41,
  no = 0x42,
  byte = 0x50,
  integer = 0x81,
  real = 0x82,
  time = 0x83,
  binary = 0xA0,
  string = 0xA1,
  symbol = 0xA3,
  list = 0xD0,
  map = 0xD1,
};

// 3.10 cannot read a header section, so what belongs there goes in annotations, which every version reads.
constexpr std::string_view kAnnotations{"\x00\x53\x72", 3};
constexpr std::string_view kProperties{"\x00\x53\x73", 3};
constexpr std::string_view kApplicationProperties{"\x00\x53\x74", 3};
constexpr std::string_view kData{"\x00\x53\x75", 3};

/// The first annotation: a symbol, and 40 bytes. Stored messages have it, so its form is fixed. The broker shows no
/// annotation with the prefix x-basic- to a consumer, so none can copy it into a message of its own.
constexpr std::string_view kStampHead =
    "\xA3\x0E"
    "x-basic-outbox"
    "\xA0\x28";
constexpr std::size_t kStampOffset = kAnnotations.size() + 1 + 4 + 4;
constexpr std::size_t kStampSize = 40;

constexpr std::string_view kTypeKey = "x-basic-type";
constexpr std::string_view kAppIdKey = "x-basic-app-id";

/// Overwrites a string. A message has some fifty short pieces, and appending each to the string would cost more than
/// copying it.
class Writer {
 public:
  explicit Writer(std::string& out) : out_(out) {}

  [[nodiscard]] std::size_t size() const { return size_; }
  /// Cuts the string to what was written.
  void finish() { out_.resize(size_); }

  void bytes(std::string_view text) { text.copy(room_for(text.size()), text.size()); }
  void tag(Tag tag) { number(static_cast<std::uint8_t>(tag)); }
  void number(std::unsigned_integral auto value) { store_big_endian(room_for(sizeof value), value); }
  void patch(std::size_t offset, std::uint32_t value) { patch_big_endian(out_, offset, value); }

  /// What goes before a text of that size.
  void head(Tag short_form, std::size_t size) {
    constexpr std::uint8_t kLongForm = 0x10;
    const bool is_long = size > 0xFF;
    number(static_cast<std::uint8_t>(static_cast<std::uint8_t>(short_form) + (is_long ? kLongForm : 0)));
    is_long ? number(static_cast<std::uint32_t>(size)) : number(static_cast<std::uint8_t>(size));
  }

 private:
  char* room_for(std::size_t count) {
    if (size_ + count > out_.size()) out_.resize(size_ + count + 512);
    return out_.data() + std::exchange(size_, size_ + count);
  }

  std::string& out_;
  std::size_t size_ = 0;
};

/// A section that is a list or a map. A map's items are its keys and values in turn.
class Section {
 public:
  Section(Writer& out, std::string_view descriptor, Tag tag) : out_(out) {
    out.bytes(descriptor);
    out.tag(tag);
    start_ = out.size();
    out.number(std::uint64_t{});
  }

  void end() {
    out_.patch(start_, static_cast<std::uint32_t>(out_.size() - start_ - 4));
    out_.patch(start_ + 4, items_);
  }

  Section& constant(Tag tag) {
    ++items_;
    out_.tag(tag);
    return *this;
  }

  Section& number(Tag tag, std::unsigned_integral auto value) {
    constant(tag);
    out_.number(value);
    return *this;
  }

  Section& text(Tag tag, std::string_view value) {
    ++items_;
    out_.head(tag, value.size());
    out_.bytes(value);
    return *this;
  }

  /// For what is a short string in AMQP 0-9-1.
  Section& name(std::string_view what, std::string_view value, Tag tag = Tag::string) {
    if (value.size() > 0xFF)
      throw InvalidEvent{fmt::format("its {} has {} bytes, and AMQP allows 255", what, value.size())};
    if (!is_utf8(value)) throw InvalidEvent{fmt::format("its {} is not UTF-8", what)};
    return text(tag, value);
  }

  Section& name_or_null(std::string_view what, std::string_view value, Tag tag = Tag::string) {
    return value.empty() ? constant(Tag::null) : name(what, value, tag);
  }

  Section& nulls(int count) {
    while (count-- > 0) constant(Tag::null);
    return *this;
  }

  void stamp(const Stamp& stamp) {
    items_ += 2;
    out_.bytes(kStampHead);
    const auto time = static_cast<std::uint64_t>(stamp.commit_time.time_since_epoch().count());
    for (const auto part : {stamp.slot, stamp.commit_lsn.offset(), stamp.ordinal, time, stamp.id}) out_.number(part);
  }

 private:
  Writer& out_;
  std::size_t start_;
  std::uint32_t items_ = 0;
};

void append_annotations(const Message& message, const std::optional<Stamp>& stamp, Writer& out) {
  constexpr std::uint8_t kPersistent = 2;
  Section map{out, kAnnotations, Tag::map};
  if (stamp) map.stamp(*stamp);
  map.text(Tag::symbol, "x-exchange").name("exchange", message.route.target);
  map.text(Tag::symbol, "x-routing-key").name("routing key", message.route.topic);
  map.text(Tag::symbol, "x-basic-delivery-mode").number(Tag::byte, kPersistent);
  if (!message.type.empty()) map.text(Tag::symbol, kTypeKey).name("type", message.type);
  if (!message.expiration.empty()) map.text(Tag::symbol, "x-basic-expiration").name("expiration", message.expiration);
  if (const auto priority = parse_integer<std::uint8_t>(message.priority))
    map.text(Tag::symbol, "x-basic-priority").number(Tag::byte, *priority);
  map.end();
}

void append_properties(const Message& message, Writer& out) {
  Section list{out, kProperties, Tag::list};
  list.name_or_null("message_id", message.id)
      .nulls(3)  // user-id, to and subject
      .name_or_null("reply_to", message.reply_to)
      .name_or_null("correlation_id", message.correlation_id)
      .name_or_null("content_type", message.content_type, Tag::symbol)
      .name_or_null("content_encoding", message.content_encoding, Tag::symbol)
      .nulls(1);  // absolute-expiry-time
  message.time ? list.number(Tag::time, static_cast<std::uint64_t>(message.time->time_since_epoch() / 1ms))
               : list.nulls(1);
  list.name_or_null("app_id", message.app_id).end();  // group-id, which is where 3.13 and later look for it
}

// AMQP 1.0 allows no nested value here, so one goes as JSON.
void append_value(const HeaderValue& value, Section& map) {
  const auto* content = &value.content;
  if (const auto* text = std::get_if<std::string>(content)) {
    map.text(is_utf8(*text) ? Tag::string : Tag::binary, *text);
  } else if (const auto* integer = std::get_if<std::int64_t>(content)) {
    map.number(Tag::integer, static_cast<std::uint64_t>(*integer));
  } else if (const auto* real = std::get_if<double>(content)) {
    map.number(Tag::real, std::bit_cast<std::uint64_t>(*real));
  } else if (const auto* flag = std::get_if<bool>(content)) {
    map.constant(*flag ? Tag::yes : Tag::no);
  } else if (std::holds_alternative<std::monostate>(*content)) {
    map.constant(Tag::null);
  } else {
    map.text(Tag::string, header_json(value));
  }
}

void append_headers(const Message& message, const Dialect& dialect, Writer& out) {
  Section map{out, kApplicationProperties, Tag::map};
  if (dialect.is_before_3_13) {
    if (!message.type.empty()) map.text(Tag::string, kTypeKey).text(Tag::string, message.type);
    if (!message.app_id.empty()) map.text(Tag::string, kAppIdKey).text(Tag::string, message.app_id);
  }
  for (const auto& [name, value] : message.headers) {
    if (name == kTypeKey || name == kAppIdKey)
      throw InvalidEvent{fmt::format("its header {} is reserved in a stream", cite(name))};
    if (name == "x-stream-offset") continue;  // the broker gives each message its own
    append_value(value, map.name("header name", name));
  }
  map.end();
}

// A consumer of AMQP 0-9-1 gets all but the body in one frame, and is stuck for good at a message where that is too
// much.
void require_one_header_frame(std::size_t bytes, std::size_t headers) {
  constexpr std::size_t kFrameSize = 128UL * 1024;
  constexpr std::size_t kAddedByTheBroker = 256;
  constexpr std::size_t kMostGrowthOfAHeader = 2;
  if (bytes + headers * kMostGrowthOfAHeader + kAddedByTheBroker > kFrameSize)
    throw InvalidEvent{fmt::format("its headers do not fit a consumer's frame size of {} bytes", kFrameSize)};
}

}  // namespace

// Inlined, most pieces have a size that the compiler knows.
[[gnu::flatten]] void encode(const Message& message, const std::optional<Stamp>& stamp, const Dialect& dialect,
                             Bytes largest_body, Entry& entry) {
  require_body_within(largest_body, message);
  Writer out{entry.bytes};
  append_annotations(message, stamp, out);
  append_properties(message, out);
  append_headers(message, dialect, out);
  require_one_header_frame(out.size(), message.headers.size());
  out.bytes(kData);
  out.head(Tag::binary, message.body.size());  // also of an empty one, which the broker cannot do without
  out.finish();
  entry.bytes += message.body;
  entry.filter = dialect.has_filters ? std::string_view{message.type} : "";
  entry.require_fit(dialect.frame_size);
}

std::optional<Stamp> read_stamp(std::string_view bytes) {
  if (bytes.size() < kStampOffset + kStampHead.size() + kStampSize || !bytes.starts_with(kAnnotations) ||
      !bytes.substr(kStampOffset).starts_with(kStampHead))
    return std::nullopt;
  Fields fields{bytes.substr(kStampOffset + kStampHead.size())};
  const auto next = [&] { return fields.integer<std::uint64_t>(); };
  return Stamp{next(), Lsn{next()}, next(), Timestamp{std::chrono::microseconds{next()}}, next()};
}

}  // namespace outbox::stream
