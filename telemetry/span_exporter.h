#pragma once

#include <cstdint>
#include <vector>

#include "base/http_client.h"
#include "base/job.h"
#include "telemetry/log.h"
#include "telemetry/otel_config.h"

namespace outbox {

/// Posts spans in batches, off the main loop. When the collector is slow or away, spans are dropped and counted:
/// only the destructor ever waits for it, and only for a second.
class SpanExporter {
 public:
  /// What one export has lost.
  struct Loss {
    std::size_t spans = 0;
    std::string reason;
  };

  explicit SpanExporter(OtelConfig config) : config_(std::move(config)) {}
  ~SpanExporter();
  SpanExporter(const SpanExporter&) = delete;
  SpanExporter& operator=(const SpanExporter&) = delete;

  void add(Span span);

  /// For every turn of the main loop.
  void tend(Instant now, Wait& wait);

  [[nodiscard]] std::uint64_t dropped() const { return dropped_; }

 private:
  void post();
  void collect();

  OtelConfig config_;
  /// Belongs to the running export, which also keeps the encoding of the spans off the main loop.
  std::shared_ptr<HttpClient> client_ =
      std::make_shared<HttpClient>(HttpClient::Config{config_.timeout, config_.ca_file});
  std::vector<Span> queued_;
  std::optional<Instant> post_at_;
  Job<Loss> posting_;
  std::size_t posting_count_ = 0;
  bool failing_ = false;  ///< The last export lost all of its spans.
  std::uint64_t dropped_ = 0;
  log::Trouble trouble_;
};

}  // namespace outbox
