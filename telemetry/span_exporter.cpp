#include "telemetry/span_exporter.h"

#include <httplib.h>

namespace outbox {
namespace {

constexpr std::size_t kBatchSize = 512;

std::string post_spans(const OtelConfig& config, std::span<const Span> spans) {
  try {
    httplib::Client client{config.origin};
    client.set_connection_timeout(config.timeout);
    client.set_read_timeout(config.timeout);
    client.set_write_timeout(config.timeout);
    if (!config.ca_file.empty()) client.set_ca_cert_path(config.ca_file);
    const httplib::Headers headers{config.headers.begin(), config.headers.end()};
    const auto response = client.Post(config.path, headers, to_otlp_json(spans, config.resource), "application/json");
    if (!response) return "no answer (" + to_string(response.error()) + ")";
    return response->status / 100 == 2 ? "" : fmt::format("HTTP status {}", response->status);
  } catch (const std::exception& error) {
    return error.what();
  }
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
  const bool worth_posting = queued_.size() >= std::min(kBatchSize, config_.most_queued) && trouble_.reason().empty();
  now >= *post_at_ || worth_posting ? post() : wait.until(*post_at_);
}

void SpanExporter::post() {
  post_at_.reset();
  posting_count_ = queued_.size();
  posting_.start([config = config_, spans = std::exchange(queued_, {})] { return post_spans(config, spans); });
}

void SpanExporter::collect() {
  if (const auto failure = posting_.take(); !failure.empty()) {
    dropped_ += posting_count_;
    trouble_.report(fmt::format("dropping trace spans, though delivery goes on: {} from {}", failure, config_.origin));
  } else if (trouble_.clear()) {
    log::info("trace spans reach the collector again");
  }
}

}  // namespace outbox
