#include "tests/support/collector.h"

#include <httplib.h>

#include "tests/support/json_items.h"

namespace outbox::test {

Columns traced(const std::string& traceparent) {
  return {{"headers", "jsonb_build_object('traceparent', '" + traceparent + "', 'tracestate', '" + kTraceState + "')"}};
}

std::map<std::string, std::string> attributes(const std::string& json) {
  std::map<std::string, std::string> result;
  for (const std::string& item : json_items(json, "/attributes")) {
    result[json_at(item, "/key")] = json_at(item, "/value/stringValue");
  }
  return result;
}

Strings exporting_to(int port) {
  return {"OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:" + std::to_string(port),
          "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=", "OTEL_BSP_SCHEDULE_DELAY=10"};
}

Collector::Collector()
    : server_(std::make_unique<httplib::Server>()), port_(checked(server_->bind_to_any_port("127.0.0.1"), "bind")) {
  server_->Post(".*", [this](const httplib::Request& request, httplib::Response& response) {
    const std::lock_guard lock(mutex_);
    response.status = status_;
    response.set_content(answer_, "application/json");
    requests_.push_back({request.path, {request.headers.begin(), request.headers.end()}, request.body});
  });
  thread_ = std::jthread([this] { server_->listen_after_bind(); });
  // Until then, stop() would do nothing.
  wait_until("the collector runs", [this] { return server_->is_running(); });
}

Collector::~Collector() { server_->stop(); }

void Collector::answer_with(int status, const std::string& body) {
  const std::lock_guard lock(mutex_);
  status_ = status;
  answer_ = body;
}

std::vector<Collector::Request> Collector::requests() const {
  const std::lock_guard lock(mutex_);
  return requests_;
}

Strings Collector::spans() const {
  Strings all;
  for (const Request& request : requests()) all = all + json_items(request.body, "/resourceSpans/0/scopeSpans/0/spans");
  return all;
}

Strings Collector::wait_for_spans(std::size_t count) const {
  wait_until(std::to_string(count) + " spans have arrived", [&] { return spans().size() >= count; });
  return spans();
}

}  // namespace outbox::test
