#include "telemetry/monitor.h"

#include <mutex>

#include "base/error.h"
#include "base/http_client.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

constexpr Duration kStuckAfter = 6 * Monitor::kPulse;

Listener::Page probe_page(const std::string& problem) {
  return {problem.empty() ? 200 : 503, (problem.empty() ? "ok" : log::printable(problem)) + "\n"};
}

}  // namespace

/// What the main loop last posted. The listener reads only this, so a scrape cannot hold up delivery.
struct Monitor::Board {
  explicit Board(Snapshot first) : snapshot(std::move(first)) {}

  std::mutex mutex;
  Snapshot snapshot;
  Instant updated_at = Clock::now();

  Snapshot read() {
    const std::lock_guard lock{mutex};
    return snapshot;
  }

  /// An outage of either server is not this: a restart would only add duplicates.
  std::string why_unhealthy() {
    const std::lock_guard lock{mutex};
    return Clock::now() - updated_at < kStuckAfter ? "" : "the main loop has been stuck for " + describe(kStuckAfter);
  }

  Listener::Page page(std::string_view path) {
    if (path == "/metrics")
      return {200, render_metrics(read(), wall_clock()), "text/plain; version=0.0.4; charset=utf-8"};
    const auto stuck = why_unhealthy();
    if (path == "/healthz") return probe_page(stuck);
    if (path == "/readyz") return probe_page(stuck.empty() ? read().why_not_ready() : stuck);
    return {404, "there are /metrics, /healthz and /readyz\n"};
  }
};

Monitor::Monitor(const ListenAddress& address, Snapshot first)
    : board_(std::make_shared<Board>(std::move(first))),
      listener_(address, [board = board_](std::string_view path) { return board->page(path); }) {
  log::info("serving /metrics, /healthz and /readyz on {}", address.str());
}

void Monitor::update(Instant now, const std::function<void(Snapshot&)>& change) {
  const std::lock_guard lock{board_->mutex};
  change(board_->snapshot);
  board_->updated_at = now;
}

std::function<void(const SlotFigures&)> Monitor::slot_observer() const {
  return [board = board_](const SlotFigures& figures) {
    const std::lock_guard lock{board->mutex};
    board->snapshot.slot = figures;
  };
}

std::function<void(const Subject&)> Monitor::subject_observer() const {
  return [board = board_](const Subject& subject) {
    const std::lock_guard lock{board->mutex};
    board->snapshot.subject = subject;
  };
}

void require_healthy(const ListenAddress& address) {
  // A relay that listens on every address is asked on loopback.
  auto host = address.host;
  if (host.empty() || host == "0.0.0.0") host = "127.0.0.1";
  if (host == "::") host = "::1";
  const auto place = ListenAddress{host, address.port}.str();
  const auto response =
      HttpClient{{.timeout = 4s}}.perform({.url = fmt::format("http://{}/healthz", place), .method = "GET"});
  if (response.status == 0) throw Error{Fault::temporary, "no relay answers on " + place, "check --listen"};
  if (response.status != 200)
    throw Error{Fault::temporary, response.body.substr(0, response.body.find('\n')), "restart the relay"};
}

}  // namespace outbox
