#include "telemetry/span.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "base/text.h"

namespace outbox {
namespace {

using Json = nlohmann::json;

/// The message keeps the application's context, so by the messaging conventions this is a client and not a producer.
constexpr int kSpanKindClient = 3;
constexpr std::size_t kLongestAttribute = 1024;

bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_id(std::string_view text, std::size_t digits) {
  return is_hex(text, digits) && text.find_first_not_of('0') != std::string_view::npos;
}

Json to_json(const Attributes& attributes) {
  auto list = Json::array();
  for (const auto& [key, value] : attributes) list.push_back({{"key", key}, {"value", {{"stringValue", value}}}});
  return list;
}

/// 64-bit integers are strings in this encoding.
std::string nanoseconds(Timestamp time) {
  return std::to_string(time.time_since_epoch() / std::chrono::nanoseconds{1});
}

}  // namespace

std::optional<TraceParent> TraceParent::parse(std::string_view text) {
  const auto parts = split(text, '-');
  // Later versions may add parts.
  if (parts.size() < 4 || !is_hex(parts[0], 2) || parts[0] == "ff" || (parts[0] == "00" && parts.size() > 4))
    return std::nullopt;
  if (!is_id(parts[1], 32) || !is_id(parts[2], 16) || !is_hex(parts[3], 2)) return std::nullopt;
  return TraceParent{std::string{parts[1]}, std::string{parts[2]}, (*parse_integer<unsigned>(parts[3], 16) & 1U) != 0};
}

std::optional<Span> Span::for_message(const Message& message, SpanTarget target, Timestamp committed,
                                      Timestamp confirmed) {
  auto parent = TraceParent::parse(message.text_header("traceparent"));
  if (!parent || !parent->sampled) return std::nullopt;
  Span span{std::move(*parent),
            std::string{message.text_header("tracestate")},
            target.name.empty() ? "send" : "send " + target.name,
            // The commit time is from the server's clock, which may be ahead of ours.
            std::min(committed, confirmed),
            confirmed,
            {{"messaging.operation.name", "send"},
             {"messaging.operation.type", "send"},
             {"messaging.message.id", message.id},
             {"messaging.message.conversation_id", message.correlation_id},
             {"outbox.aggregate_type", std::string{message.text_header("aggregate_type").substr(0, kLongestAttribute)}},
             {"outbox.aggregate_id", std::string{message.text_header("aggregate_id").substr(0, kLongestAttribute)}},
             {"outbox.event_type", message.type}}};
  std::ranges::move(target.attributes, std::back_inserter(span.attributes));
  std::erase_if(span.attributes, [](const auto& attribute) { return attribute.second.empty(); });
  // Cutting it could leave half a member, so it is left out whole.
  if (span.trace_state.size() > kLongestAttribute) span.trace_state.clear();
  return span;
}

std::string to_otlp_json(std::span<const Span> spans, const Attributes& resource) {
  std::random_device entropy;
  std::seed_seq seed{entropy(), entropy(), entropy(), entropy()};
  std::mt19937_64 random{seed};
  auto list = Json::array();
  for (const auto& span : spans) {
    const Json link{{"traceId", span.parent.trace_id}, {"spanId", span.parent.span_id}};
    list.push_back({{"traceId", span.parent.trace_id},
                    // An id of all zeros is invalid.
                    {"spanId", fmt::format("{:016x}", std::max<std::uint64_t>(random(), 1))},
                    {"parentSpanId", span.parent.span_id},
                    {"traceState", span.trace_state},
                    {"name", span.name},
                    {"kind", kSpanKindClient},
                    {"startTimeUnixNano", nanoseconds(span.start)},
                    {"endTimeUnixNano", nanoseconds(span.end)},
                    {"attributes", to_json(span.attributes)},
                    {"links", Json::array({link})}});
  }
  const Json scope{{"scope", {{"name", "outbox-relay"}, {"version", OUTBOX_RELAY_VERSION}}},
                   {"spans", std::move(list)}};
  const Json batch{{"resource", {{"attributes", to_json(resource)}}}, {"scopeSpans", Json::array({scope})}};
  return Json{{"resourceSpans", Json::array({batch})}}.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace outbox
