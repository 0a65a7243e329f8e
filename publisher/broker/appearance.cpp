#include "publisher/broker/appearance.h"

#include <fmt/core.h>

#include "base/text.h"

namespace outbox {

Rehearsal as_consumers_see(const Message& message) {
  HeaderTable fields{{"exchange", {message.route.target}}, {"routing_key", {message.route.topic}}};
  for (const auto& [name, value] : {std::pair{"message_id", &message.id},
                                    {"type", &message.type},
                                    {"content_type", &message.content_type},
                                    {"correlation_id", &message.correlation_id},
                                    {"reply_to", &message.reply_to},
                                    {"content_encoding", &message.content_encoding},
                                    {"app_id", &message.app_id},
                                    {"expiration", &message.expiration}}) {
    if (!value->empty()) fields.push_back({name, {*value}});
  }
  if (const auto priority = parse_integer<std::int64_t>(message.priority)) fields.push_back({"priority", {*priority}});
  if (message.time) fields.push_back({"timestamp", {message.time->time_since_epoch() / 1s}});
  return {std::move(fields), message.headers, std::string{message.body}};
}

void require_body_within(Bytes limit, const Message& message) {
  if (message.body.size() <= limit.count) return;
  throw InvalidEvent{
      fmt::format("its body has {} bytes, and --max-message-size allows {}", message.body.size(), limit.count)};
}

}  // namespace outbox
