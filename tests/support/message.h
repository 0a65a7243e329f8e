#pragma once

#include <cstdint>
#include <map>
#include <ostream>
#include <string>
#include <vector>

namespace outbox::test {

// A header's value with its AMQP type.
struct Field {
  char kind;         // as on the wire: 'S' text, 'l' 64-bit integer, 'd' double, 't' boolean, 'F' table, 'A' array...
  std::string text;  // the text itself for 'S', otherwise JSON

  bool operator==(const Field&) const = default;
};

// A message as a consumer received it. Properties have their AMQP names, and numeric ones are in decimal.
struct Message {
  std::string exchange;
  std::string routing_key;
  std::map<std::string, std::string> properties;
  std::map<std::string, Field> headers;
  std::string body;

  // These throw if the message lacks the value.
  const std::string& id() const { return properties.at("message_id"); }
  const std::string& lsn() const { return headers.at("outbox_lsn").text; }
  std::int64_t seq() const { return std::stoll(headers.at("outbox_seq").text); }

  bool operator==(const Message&) const = default;
};

using Messages = std::vector<Message>;
using Numbers = std::vector<int>;

std::ostream& operator<<(std::ostream& out, const Field& field);
std::ostream& operator<<(std::ostream& out, const Message& message);

// The properties and headers as one JSON object, in the shape that schemas/message.schema.json describes.
std::string to_json(const Message& message);

// The number at the start of each body.
Numbers numbers(const Messages& messages);
// The same without repeats: each number where it first appeared.
Numbers first_deliveries(const Messages& messages);
// The messages without the header that marks a replay, so that they compare equal to the originals. Throws if one lacks
// it.
Messages unmarked(Messages replayed);
// For a comparison with what a stream has, or the last release sends.
Messages without_buckets(Messages messages);
// From `first` to `last`, inclusive.
Numbers range(int first, int last);

}  // namespace outbox::test
