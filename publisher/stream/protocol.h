#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/big_endian.h"
#include "base/timestamp.h"

// The frames of RabbitMQ's stream protocol, to and from bytes. It does no I/O. Whatever reads throws Error at damage.
namespace outbox::stream {

enum class Command : std::uint16_t {
  declare_publisher = 1,
  publish = 2,
  confirm = 3,
  publish_error = 4,
  query_sequence = 5,
  delete_publisher = 6,
  subscribe = 7,
  deliver = 8,
  credit = 9,
  unsubscribe = 12,
  create = 13,
  metadata = 15,
  metadata_update = 16,
  peer_properties = 17,
  sasl_handshake = 18,
  sasl_authenticate = 19,
  tune = 20,
  open = 21,
  close = 22,
  heartbeat = 23,
  partitions = 25,
  command_versions = 27,
  create_super_stream = 29,
};

/// Those that the relay acts on.
enum class Code : std::uint16_t {
  ok = 1,
  no_such_stream = 2,
  stream_exists = 5,
  stream_unavailable = 6,
  only_from_localhost = 11,
  internal_error = 15,
  access_refused = 16,
  precondition_failed = 17,
};

[[nodiscard]] std::string describe_code(Code code);

using Properties = std::map<std::string, std::string>;
using PublisherId = std::uint8_t;
/// The broker drops a named publisher's message unless this is higher than any before it.
using PublishingId = std::uint64_t;
/// The place of a message in its stream.
using Offset = std::uint64_t;

/// Where a subscription starts.
inline constexpr std::uint16_t kAtFirst = 1;
inline constexpr std::uint16_t kAtLast = 2;
inline constexpr std::uint16_t kAtNext = 3;
inline constexpr std::uint16_t kAtOffset = 4;
/// A connection of the relay has one at a time.
inline constexpr std::uint8_t kSubscription = 0;

/// A field whose length has 32 bits, where that of a string has 16.
struct Blob {
  std::string_view bytes;
};

void append_field(std::string& out, std::string_view text);
void append_field(std::string& out, Blob blob);
void append_field(std::string& out, const Properties& properties);
void append_field(std::string& out, const std::vector<std::string>& texts);
void append_field(std::string& out, std::unsigned_integral auto number) { append_big_endian(out, number); }

/// In version 1 of the command.
template <typename... Fields>
[[nodiscard]] std::string make_frame(Command command, const Fields&... fields) {
  std::string frame(sizeof(std::uint32_t), '\0');
  append_field(frame, static_cast<std::uint16_t>(command));
  append_field(frame, std::uint16_t{1});
  (append_field(frame, fields), ...);
  patch_big_endian(frame, 0, static_cast<std::uint32_t>(frame.size() - sizeof(std::uint32_t)));
  return frame;
}

struct StreamPlugin {
  static constexpr const char* kName = "RabbitMQ's stream protocol";
  static constexpr const char* kSoftware = "RabbitMQ and of any proxy before it";
};
using Fields = FieldReader<StreamPlugin>;

/// The answer to a request. All but that to `metadata` begin with a Code.
struct Reply {
  Command command;
  std::uint32_t correlation;
  Fields fields;
};
struct Confirms {
  PublisherId publisher;
  std::vector<PublishingId> ids;
};
/// The messages that the broker wrote in one go.
struct Chunk {
  Offset first_offset;
  Timestamp written_at;
  std::vector<std::string_view> messages;  ///< Without those in sub-entries, which the relay never writes.
};
struct Tune {
  std::uint32_t frame_size;  ///< 0 is no limit.
};
/// The broker has refused a message, ended the publisher or is closing the connection.
struct Setback {
  std::string description;
};
struct Heartbeat {};

/// Its views point into the frame.
using Incoming = std::variant<Heartbeat, Reply, Confirms, Chunk, Tune, Setback>;

/// Removes the first frame from `bytes` and decodes it. Nothing if it is not whole yet.
[[nodiscard]] std::optional<Incoming> take_frame(std::string_view& bytes);

/// A node of the cluster, by the address that it advertises.
struct Node {
  std::string host;
  std::uint16_t port = 0;

  [[nodiscard]] std::string str() const { return host + ":" + std::to_string(port); }
  friend bool operator==(const Node&, const Node&) = default;
};

/// Where a stream is.
struct Members {
  Code code = Code::ok;
  std::optional<Node> leader;
  std::vector<Node> replicas;
};

/// The parts of replies.
[[nodiscard]] inline Code read_code(Fields& fields) { return Code{fields.integer<std::uint16_t>()}; }
[[nodiscard]] std::vector<std::string> read_strings(Fields& fields);
[[nodiscard]] Properties read_properties(Fields& fields);
/// For a question about one stream.
[[nodiscard]] Members read_members(Fields& fields);
/// 0 if the broker does not list the command.
[[nodiscard]] std::uint16_t read_highest_version(Fields& fields, Command command);

}  // namespace outbox::stream
