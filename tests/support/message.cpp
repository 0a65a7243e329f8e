#include "tests/support/message.h"

#include <set>
#include <stdexcept>

#include "tests/support/json.h"

namespace outbox::test {

std::ostream& operator<<(std::ostream& out, const Field& field) { return out << field.kind << ':' << field.text; }

std::ostream& operator<<(std::ostream& out, const Message& message) {
  return out << message.exchange << ' ' << message.routing_key << ' ' << to_json(message) << ' ' << message.body;
}

std::string to_json(const Message& message) {
  std::string headers;
  for (const auto& [name, field] : message.headers) {
    if (!headers.empty()) headers += ',';
    headers += json_string(name) + ':' + (field.kind == 'S' ? json_string(field.text) : field.text);
  }
  std::string json = "{";
  for (const auto& [name, value] : message.properties) {
    const bool numeric = name == "delivery_mode" || name == "priority" || name == "timestamp";
    json += json_string(name) + ':' + (numeric ? value : json_string(value)) + ',';
  }
  return json + R"("headers":{)" + headers + "}}";
}

Numbers numbers(const Messages& messages) {
  Numbers result;
  for (const Message& message : messages) result.push_back(std::stoi(message.body));
  return result;
}

Numbers first_deliveries(const Messages& messages) {
  Numbers result;
  std::set<int> seen;
  for (const int number : numbers(messages)) {
    if (seen.insert(number).second) result.push_back(number);
  }
  return result;
}

Messages without_buckets(Messages messages) {
  for (Message& message : messages) message.headers.erase("outbox_bucket");
  return messages;
}

Messages unmarked(Messages replayed) {
  for (Message& message : replayed) {
    if (message.headers.erase("outbox_replay") == 0) throw std::runtime_error("no outbox_replay in " + message.id());
  }
  return replayed;
}

Numbers range(int first, int last) {
  Numbers result;
  for (int number = first; number <= last; ++number) result.push_back(number);
  return result;
}

}  // namespace outbox::test
