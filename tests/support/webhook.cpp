#include "tests/support/webhook.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace outbox::test {
namespace {

const std::string kSingleType = "application/cloudevents+json; charset=utf-8";
const std::string kBatchType = "application/cloudevents-batch+json; charset=utf-8";

Message from_structured(const nlohmann::json& event) {
  Message message;
  for (const auto& [name, value] : event.items()) {
    const Field field = value.is_string() ? Field{'S', value} : Field{'?', value.dump()};
    (name == "data" ? message.body : message.headers[name].text) = field.text;
    if (name != "data") message.headers[name].kind = field.kind;
  }
  return message;
}

Message from_headers(const WebRequest& request) {
  Message message{.body = request.body};
  for (const auto& [name, value] : request.headers) {
    if (name.starts_with("ce-") || name.starts_with("event-"))
      message.headers[name.substr(name.find('-') + 1)] = {'S', value};
    if (name == "idempotency-key") message.headers["id"] = {'S', value};
  }
  return message;
}

bool is_cloudevent(const Message& event) {
  const auto has = [&](const char* name) {
    return event.headers.contains(name) && !event.headers.at(name).text.empty();
  };
  const auto is_attribute = [](const auto& header) {
    const std::string& name = header.first;
    return name == "data_base64" ||
           (name.size() <= 20 && name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789") == std::string::npos);
  };
  return has("id") && has("source") && has("type") && has("specversion") &&
         event.headers.at("specversion").text == "1.0" && std::ranges::all_of(event.headers, is_attribute);
}

}  // namespace

Messages events_in(const WebRequest& request) {
  Messages events;
  if (request.header("content-type") == kBatchType) {
    for (const auto& event : nlohmann::json::parse(request.body)) events.push_back(from_structured(event));
  } else if (request.header("content-type") == kSingleType) {
    events.push_back(from_structured(nlohmann::json::parse(request.body)));
  } else if (request.method == "POST") {
    events.push_back(from_headers(request));
  }
  for (Message& event : events) event.properties["message_id"] = event.headers["id"].text;
  return events;
}

Webhook::Webhook(const std::optional<WebTls>& tls)
    : scheme_(tls ? "https" : "http"), server_([this](const WebRequest& request) { return handle(request); }, tls) {}

WebReply Webhook::handle(const WebRequest& request) {
  std::unique_lock lock(mutex_);
  requests_.push_back(request);
  const WebServer::Handler handler = handler_;
  lock.unlock();
  const WebReply reply = handler ? handler(request) : WebReply{};
  if (reply.status / 100 != 2 || reply.manner == WebReply::Manner::kSilent) return reply;
  const Messages events = events_in(request);
  lock.lock();
  arrived_.insert(arrived_.end(), events.begin(), events.end());
  return reply;
}

void Webhook::answer_with(WebServer::Handler handler) {
  const std::scoped_lock lock(mutex_);
  handler_ = std::move(handler);
}

std::vector<WebRequest> Webhook::requests() const {
  const std::scoped_lock lock(mutex_);
  return requests_;
}

std::size_t Webhook::request_count() const {
  const std::scoped_lock lock(mutex_);
  return requests_.size();
}

Messages Webhook::take_all() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(arrived_, {});
}

void Webhook::mark(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  arrived_.push_back({.properties = {{"message_id", id}}});
}

WebReply event_grid(const WebRequest& request) {
  constexpr std::size_t kLargestRequest = 1 << 20;
  const bool in_namespace = request.target.starts_with("/topics/");
  if (request.target != kCustomTopic && request.target != kNamespaceTopic) return {in_namespace ? 410 : 404};
  if (request.method != "POST") return {405};
  if (request.header("aeg-sas-key") != kTopicKey &&
      !(in_namespace && request.header("authorization") == "SharedAccessKey " + kTopicKey))
    return {401};
  const bool is_binary =
      in_namespace && request.headers.contains("ce-id") && !request.headers.contains("ce-datacontenttype");
  if (request.header("content-type") != kSingleType && request.header("content-type") != kBatchType && !is_binary)
    return {400};
  const Messages events = events_in(request);
  if (request.body.size() > kLargestRequest || events.size() > (in_namespace ? 1000 : 5000))
    return {in_namespace ? 403 : 413};
  if (events.empty() || !std::ranges::all_of(events, is_cloudevent)) return {400};
  return {.header_lines = "Content-Type: application/json\r\n", .body = in_namespace ? "{}" : ""};
}

}  // namespace outbox::test
