#include "relay/flood_log.h"

#include "base/text.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

constexpr Duration kFloodInterval = 10s;
constexpr std::uint64_t kMostLinesInAnInterval = 10;

}  // namespace

void FloodLog::note(std::string_view fate, const std::string& id, const std::string& reason, Instant now) {
  if (floods_.empty()) ends_at_ = now + kFloodInterval;
  auto& flood = floods_[fate];
  if (++flood.count <= kMostLinesInAnInterval)
    return log::about(id, log::Level::warning, "{} message {}: {}", fate, shell_word(id), reason);
  ++flood.unlogged;
  flood.last_id = id;
  flood.last_reason = reason;
}

void FloodLog::tend(Instant now, Wait& wait) {
  if (!floods_.empty() && now >= ends_at_) {
    summarise();
    ends_at_ = now + kFloodInterval;
  }
  if (!floods_.empty()) wait.until(ends_at_);
}

// A flood that goes on gets nothing but summaries.
void FloodLog::summarise() {
  std::erase_if(floods_, [](const auto& flood) { return flood.second.unlogged == 0; });
  for (auto& [fate, flood] : floods_) {
    log::warning("{} {} more messages; the last was {}: {}", fate, std::exchange(flood.unlogged, 0),
                 shell_word(flood.last_id), flood.last_reason);
  }
}

}  // namespace outbox
