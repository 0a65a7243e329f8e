#include "telemetry/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <limits>
#include <vector>
#include "telemetry/log.h"

namespace outbox {
namespace {

using prometheus::MetricType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Builds the samples from a snapshot at each scrape. The library's own counters would cost the main loop an atomic
/// operation for every event.
class Exposition {
 public:
  explicit Exposition(const SlotPlace& place)
      : place_{{"slot", place.slot}, {"database", place.database}, {"database_host", place.database_host}} {}

  template <typename Number>
  void counter(const char* name, const char* help, Number value,
               std::vector<prometheus::ClientMetric::Label> labels = {}) {
    add(name, help, MetricType::Counter, std::move(labels)).counter.value = static_cast<double>(value);
  }

  template <typename Number>
  void gauge(const char* name, const char* help, Number value,
             std::vector<prometheus::ClientMetric::Label> labels = {}) {
    add(name, help, MetricType::Gauge, std::move(labels)).gauge.value = static_cast<double>(value);
  }

  void histogram(const char* name, const char* help, const LatencyHistogram& latencies) {
    auto& out = add(name, help, MetricType::Histogram, {}).histogram;
    const auto& bounds = LatencyHistogram::kBoundsInSeconds;
    for (std::size_t bucket = 0; bucket < latencies.counts.size(); ++bucket) {
      // Prometheus's buckets are cumulative.
      out.sample_count += latencies.counts[bucket];
      out.bucket.push_back({out.sample_count, bucket < bounds.size() ? bounds[bucket] : kInfinity});
    }
    out.sample_sum = latencies.sum_in_seconds;
  }

  [[nodiscard]] std::string text() const { return prometheus::TextSerializer{}.Serialize(families_); }

 private:
  prometheus::ClientMetric& add(const char* name, const char* help, MetricType type,
                                std::vector<prometheus::ClientMetric::Label> labels) {
    const auto full_name = std::string{"outbox_relay_"} + name;
    if (families_.empty() || families_.back().name != full_name) families_.push_back({full_name, help, type});
    auto& metric = families_.back().metric.emplace_back();
    metric.label = place_;
    std::ranges::move(labels, std::back_inserter(metric.label));
    return metric;
  }

  std::vector<prometheus::ClientMetric::Label> place_;
  std::vector<prometheus::MetricFamily> families_;
};

void add_slot_figures(Exposition& out, const SlotFigures& slot) {
  out.gauge("lag_bytes", "WAL between the slot's confirmed position and the server's.", slot.lag.count);
  out.gauge("retained_wal_bytes", "WAL that the live slot keeps on the server.", slot.retained.count);
  out.gauge("history_retained_wal_bytes", "WAL that the history slot keeps on the server.",
            slot.history_retained.count);
  out.gauge("safe_wal_bytes", "WAL that can still be written before the live slot is invalidated.",
            slot.safe_wal ? static_cast<double>(slot.safe_wal->count) : kInfinity);
  out.gauge("unrelayed_tables", "Tables that --table selects, and that init has not added to the slot.",
            slot.unrelayed_tables);
}

double seconds_since(std::optional<Timestamp> time, Timestamp now) {
  return std::chrono::duration<double>{now - std::min(now, time.value_or(now))}.count();
}

void add_census(Exposition& out, const Census& census, Timestamp now) {
  out.gauge("parked_messages", "Messages that are parked now.", census.parked);
  out.gauge("scheduled_messages", "Messages that are not due yet.", census.scheduled);
  out.gauge("deferred_messages", "Messages that are deferred now.", census.deferred);
  out.gauge("oldest_deferred_age_seconds", "Time since the oldest of them was deferred.",
            seconds_since(census.oldest_deferred, now));
  out.gauge("waiting_messages", "Messages that are set aside behind an earlier one of their key.", census.waiting);
  out.gauge("waiting_keys", "Ordering keys that have such messages.", census.waiting_keys);
  out.gauge("oldest_waiting_age_seconds", "How long the oldest of those messages has waited.",
            seconds_since(census.waiting_since, now));
  out.gauge("blocking_entry", "The entry that it waits for, as `parked list --json` shows it; 0 if none waits.",
            census.blocking_entry);
}

}  // namespace

void LatencyHistogram::observe(std::chrono::duration<double> latency) {
  const double seconds = std::max(latency.count(), 0.0);  // the commit time is from the server's clock
  ++counts[static_cast<std::size_t>(std::ranges::lower_bound(kBoundsInSeconds, seconds) - kBoundsInSeconds.begin())];
  sum_in_seconds += seconds;
}

std::string_view Snapshot::state() const {
  if (!failure.empty()) return "failed";
  if (progress.stopping) return "stopping";
  if (progress.source == SourceState::connecting) return "connecting";
  if (progress.source == SourceState::standby) return "standby";
  if (progress.holding) return "holding";
  return progress.stall_cause.empty() ? "streaming" : "stalled";
}

std::string Snapshot::why_not_ready() const {
  if (!failure.empty()) return failure;
  if (!progress.stall_cause.empty()) return progress.stall_cause;
  return state() == "streaming" || state() == "standby" ? "" : std::string{state()};
}

std::string render_metrics(const Snapshot& snapshot, Timestamp now) {
  const auto& progress = snapshot.progress;
  const auto& counts = progress.counts;
  Exposition out{snapshot.place};
  out.gauge("build_info", "The version of the relay.", 1, {{"version", OUTBOX_RELAY_VERSION}});
  const auto& subject = snapshot.subject;
  out.gauge("info", "The slot, the table and the plugin that the relay reads.", 1,
            {{"table", subject.table}, {"plugin", subject.plugin}});
  // Every state has a series, so that a query for one never comes back empty.
  for (const char* state : {"connecting", "standby", "streaming", "holding", "stalled", "stopping", "failed"}) {
    out.gauge("state", "1 for the state that the relay is in.", snapshot.state() == state, {{"state", state}});
  }
  out.gauge("ready", "1 while /readyz would answer 200.", snapshot.why_not_ready().empty());
  out.counter("published_total", "Messages sent to the destination, retries included.", counts.published);
  out.counter("confirmed_total", "Messages that the destination confirmed.", counts.confirmed);
  out.counter("nacked_total", "Nacks from the broker.", counts.nacked);
  out.counter("returned_total", "Messages returned as unroutable.", counts.returned);
  out.counter("parked_total", "Messages parked.", counts.parked);
  out.counter("deferred_total", "Messages deferred.", counts.deferred);
  out.counter("scheduled_total", "Messages set aside until they are due.", counts.scheduled);
  out.counter("allowed_unroutable_total", "Unroutable messages let go by --allow-unroutable.", counts.allowed);
  out.counter("dropped_total", "Messages dropped by --on-unroutable drop.", counts.dropped);
  out.counter("skipped_total", "Rows passed over by --skip-dispatched.", counts.skipped);
  const auto* adjusted_help = "Times that counted as NULL, and values that went in a header and not in their property.";
  out.counter("adjusted_total", adjusted_help, counts.adjusted_times, {{"part", "time"}});
  out.counter("adjusted_total", adjusted_help, counts.adjusted_properties, {{"part", "property"}});
  const auto* reconnects_help = "Connections made again after one was lost.";
  out.counter("reconnects_total", reconnects_help, counts.source_reconnects, {{"server", "postgres"}});
  out.counter("reconnects_total", reconnects_help, counts.sink_reconnects, {{"server", snapshot.destination}});
  for (const auto& [name, help, value, label, label_value] : progress.sink_counters)
    label == nullptr ? out.counter(name, help, value) : out.counter(name, help, value, {{label, label_value}});
  out.counter("spans_dropped_total", "Trace spans that the collector did not get, or rejected.",
              snapshot.spans_dropped);
  out.counter("log_lines_dropped_total", "Log lines dropped because stderr was not read.", log::dropped_lines());
  out.gauge("in_flight_messages", "Messages published and not yet answered.", progress.in_flight);
  out.gauge("oldest_unsettled_age_seconds", "Time since the commit of the oldest unsettled event.",
            seconds_since(progress.oldest_unsettled, now));
  if (progress.set_aside && snapshot.failure.empty()) add_census(out, *progress.set_aside, now);
  out.counter("key_wait_seconds_total", "Time in which events waited only for the confirms of their keys.",
              std::chrono::duration<double>{progress.waited_for_keys}.count());
  out.gauge("limited_by_keys", "1 while that makes the relay fall behind; see --strict-order and --ordering-key.",
            progress.is_limited_by_keys && snapshot.failure.empty());
  const auto waiting = progress.recording.waiting_since;
  out.gauge("position_record_wait_seconds", "How long the slot has been waiting for the position to be recorded.",
            waiting && snapshot.failure.empty() ? std::chrono::duration<double>{Clock::now() - *waiting}.count() : 0);
  out.histogram("commit_to_confirm_seconds", "Time from an event's commit to its confirm.", snapshot.commit_to_confirm);
  // Only the active relay reads these. Stale ones from another would keep an alert firing, or hide one.
  if (snapshot.slot && progress.source != SourceState::standby && snapshot.failure.empty())
    add_slot_figures(out, *snapshot.slot);
  return out.text();
}

}  // namespace outbox
