#include "publisher/stream/protocol.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/units.h"

namespace outbox::stream {
namespace {

constexpr std::uint16_t kReplyBit = 0x8000;

std::string read_string(Fields& fields) {
  constexpr std::uint16_t kNull = 0xFFFF;
  const auto length = fields.integer<std::uint16_t>();
  return std::string{fields.bytes(length == kNull ? 0 : length)};
}

/// Each item has to read at least a byte, so a false count ends at the end of the frame.
template <typename ReadItem>
void read_each(Fields& fields, const ReadItem& read_item) {
  for (auto left = fields.integer<std::uint32_t>(); left > 0; --left) read_item();
}

Confirms read_confirms(Fields& fields) {
  Confirms confirms{fields.integer<PublisherId>()};
  confirms.ids.reserve(fields.rest().size() / sizeof(PublishingId));
  read_each(fields, [&] { confirms.ids.push_back(fields.integer<PublishingId>()); });
  return confirms;
}

Chunk read_chunk(Fields& fields) {
  constexpr std::uint64_t kLatestTime = 253'402'300'800'000;  // the year 10000; far beyond it a Timestamp overflows
  constexpr unsigned kSubEntryBit = 0x80;
  fields.bytes(1 + 1 + 1);  // subscription, format and type
  const auto entries = fields.integer<std::uint16_t>();
  fields.bytes(4);  // records
  const Duration since_1970{std::min(fields.integer<std::uint64_t>(), kLatestTime)};
  fields.bytes(8);  // epoch
  Chunk chunk{fields.integer<Offset>(), Timestamp{since_1970}};
  fields.bytes(4 + 4 + 4 + 4);  // checksum and three lengths
  for (auto left = entries; left > 0; --left) {
    const bool is_sub_entry = (Fields{fields}.integer<std::uint8_t>() & kSubEntryBit) != 0;
    if (is_sub_entry) fields.bytes(1 + 2 + 4);  // compression, records and their size
    const auto entry = fields.bytes(fields.integer<std::uint32_t>());
    if (!is_sub_entry) chunk.messages.push_back(entry);
  }
  return chunk;
}

Incoming decode(Fields fields) {
  const auto key = fields.integer<std::uint16_t>();
  fields.bytes(2);  // the version, which is 1 unless a client offers more
  const Command command{static_cast<std::uint16_t>(key % kReplyBit)};
  switch (command) {
    case Command::heartbeat: return Heartbeat{};
    case Command::confirm: return read_confirms(fields);
    case Command::deliver: return read_chunk(fields);
    case Command::tune: return Tune{fields.integer<std::uint32_t>()};
    case Command::metadata_update: return Setback{"the stream has lost its leader or was deleted"};
    case Command::credit: return Setback{"it has ended a subscription"};
    case Command::publish_error:
      fields.bytes(1 + 4 + 8);  // publisher, count and the first id
      return Setback{"it refused a message: " + describe_code(read_code(fields))};
    case Command::close:
      fields.bytes(4 + 2);  // correlation and code
      return Setback{"it closed the connection: " + read_string(fields)};
    default:
      // RabbitMQ 3.10 does not mark its list of partitions as a reply.
      if (key < kReplyBit && command != Command::partitions)
        Fields::damaged(fmt::format("its command {} is unknown", key));
      return Reply{command, fields.integer<std::uint32_t>(), fields};
  }
}

}  // namespace

std::string describe_code(Code code) {
  constexpr auto kMeanings = std::to_array<std::string_view>(
      {"unknown", "ok", "no such stream", "subscription exists", "no such subscription", "stream exists",
       "stream not available", "mechanism not supported", "authentication failure", "SASL error", "SASL challenge",
       "user is for localhost only", "no access to the vhost", "unknown frame", "frame too large", "internal error",
       "access refused", "precondition failed", "no such publisher"});
  const auto number = static_cast<std::size_t>(code);
  return fmt::format("{} (code {})", kMeanings[number < kMeanings.size() ? number : 0], number);
}

void append_field(std::string& out, std::string_view text) {
  append_big_endian(out, static_cast<std::uint16_t>(text.size()));
  out += text;
}

void append_field(std::string& out, Blob blob) {
  append_big_endian(out, static_cast<std::uint32_t>(blob.bytes.size()));
  out += blob.bytes;
}

void append_field(std::string& out, const Properties& properties) {
  append_big_endian(out, static_cast<std::uint32_t>(properties.size()));
  for (const auto& [name, value] : properties) {
    append_field(out, name);
    append_field(out, value);
  }
}

void append_field(std::string& out, const std::vector<std::string>& texts) {
  append_big_endian(out, static_cast<std::uint32_t>(texts.size()));
  for (const auto& text : texts) append_field(out, text);
}

std::optional<Incoming> take_frame(std::string_view& bytes) {
  if (bytes.size() < sizeof(std::uint32_t)) return std::nullopt;
  Fields fields{bytes};
  const auto size = fields.integer<std::uint32_t>();
  if (size > fields.rest().size()) return std::nullopt;
  const auto frame = fields.bytes(size);
  bytes = fields.rest();
  return decode(Fields{frame});
}

std::vector<std::string> read_strings(Fields& fields) {
  std::vector<std::string> strings;
  read_each(fields, [&] { strings.push_back(read_string(fields)); });
  return strings;
}

Properties read_properties(Fields& fields) {
  Properties properties;
  read_each(fields, [&] {
    auto name = read_string(fields);
    properties[std::move(name)] = read_string(fields);
  });
  return properties;
}

Members read_members(Fields& fields) {
  std::map<std::uint16_t, Node> nodes;
  read_each(fields, [&] {
    auto& node = nodes[fields.integer<std::uint16_t>()];
    node = {read_string(fields), static_cast<std::uint16_t>(fields.integer<std::uint32_t>())};
  });
  const auto read_node = [&] {
    const auto found = nodes.find(fields.integer<std::uint16_t>());
    return found == nodes.end() ? std::nullopt : std::optional{found->second};
  };
  if (fields.integer<std::uint32_t>() != 1) Fields::damaged("it does not describe one stream");
  read_string(fields);
  Members members{read_code(fields), read_node()};
  read_each(fields, [&] {
    constexpr std::size_t kMostReplicas = 100;  // each copies a host name
    if (members.replicas.size() == kMostReplicas) Fields::damaged("it lists too many replicas");
    if (auto node = read_node()) members.replicas.push_back(std::move(*node));
  });
  return members;
}

std::uint16_t read_highest_version(Fields& fields, Command command) {
  std::uint16_t highest = 0;
  read_each(fields, [&] {
    const Command listed{fields.integer<std::uint16_t>()};
    fields.bytes(2);  // the lowest
    if (const auto version = fields.integer<std::uint16_t>(); listed == command) highest = version;
  });
  return highest;
}

}  // namespace outbox::stream
