#include "telemetry/span_exporter.h"

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace outbox {
namespace {

constexpr std::size_t kBatchSize = 512;

/// A collector answers 200 also when it takes only some of the spans, or none.
SpanExporter::Loss rejected_in(const std::string& body, std::size_t sent) {
  const auto answer = nlohmann::json::parse(body, nullptr, false);
  const nlohmann::json::json_pointer path{"/partialSuccess/rejectedSpans"};
  if (!answer.is_object() || !answer.contains(path)) return {};
  // A 64-bit integer may come as a number or as a string.
  const auto count = parse_integer<std::size_t>(replace_all(answer[path].dump(), "\"", "")).value_or(0);
  const auto reason = answer["partialSuccess"].value("errorMessage", nlohmann::json{});
  return {std::min(count, sent),
          "a rejection" + (reason.is_string() ? " (" + cite(reason.get<std::string>()) + ")" : "")};
}

SpanExporter::Loss post_spans(HttpClient& client, const OtelConfig& config, std::span<const Span> spans) {
  HttpRequest request{
      .url = config.origin + config.path, .headers = config.headers, .body = to_otlp_json(spans, config.resource)};
  request.headers.emplace_back("Content-Type", "application/json");
  const auto response = client.perform(std::move(request));
  if (response.status == 0) return {spans.size(), "no answer (" + response.failure + ")"};
  if (response.status / 100 != 2) return {spans.size(), fmt::format("HTTP status {}", response.status)};
  return rejected_in(response.body, spans.size());
}

}  // namespace

SpanExporter::~SpanExporter() {
  const auto deadline = Clock::now() + 1s;
  // Finishes the running export, then sends what is left.
  while (posting_.started() ? posting_.finished(deadline) : !queued_.empty()) posting_.started() ? collect() : post();
}

void SpanExporter::add(Span span) {
  if (queued_.size() < config_.most_queued) return queued_.push_back(std::move(span));
  ++dropped_;
}

void SpanExporter::tend(Instant now, Wait& wait) {
  if (posting_.finished()) collect();
  if (queued_.empty() || posting_.started()) return;
  if (!post_at_) post_at_ = now + config_.delay;
  // A full batch goes early, but not to a collector that is failing.
  const bool worth_posting = queued_.size() >= std::min(kBatchSize, config_.most_queued) && !failing_;
  now >= *post_at_ || worth_posting ? post() : wait.until(*post_at_);
}

void SpanExporter::post() {
  post_at_.reset();
  posting_count_ = queued_.size();
  posting_.start([client = client_, config = config_, spans = std::exchange(queued_, {})] {
    return post_spans(*client, config, spans);
  });
}

void SpanExporter::collect() {
  const auto loss = posting_.take();
  failing_ = loss.spans == posting_count_;
  if (loss.spans > 0) {
    dropped_ += loss.spans;
    trouble_.report(
        fmt::format("dropping trace spans, though delivery goes on: {} from {}", loss.reason, config_.origin));
  } else if (trouble_.clear()) {
    log::info("trace spans reach the collector again");
  }
}

}  // namespace outbox
