#include "telemetry/monitor.h"

#include <httplib.h>

#include <cstring>
#include <mutex>

#include "base/error.h"
#include "base/job.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

constexpr Duration kStuckAfter = 6 * Monitor::kPulse;

void answer(httplib::Response& response, const std::string& problem) {
  response.status = problem.empty() ? 200 : 503;
  response.set_content((problem.empty() ? "ok" : log::printable(problem)) + "\n", "text/plain; charset=utf-8");
}

}  // namespace

/// What the main loop last posted. The server's threads read only this, so a scrape cannot hold up delivery.
struct Monitor::Board {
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
};

struct Monitor::Server {
  std::shared_ptr<httplib::Server> http = std::make_shared<httplib::Server>();
  Job<bool> serving;
};

Monitor::Monitor(const ListenAddress& address)
    : board_(std::make_shared<Board>()), server_(std::make_unique<Server>()) {
  auto& http = *server_->http;
  using httplib::Request, httplib::Response;
  http.Get("/metrics", [board = board_](const Request&, Response& response) {
    response.set_content(render_metrics(board->read(), wall_clock()), "text/plain; version=0.0.4; charset=utf-8");
  });
  http.Get("/healthz",
           [board = board_](const Request&, Response& response) { answer(response, board->why_unhealthy()); });
  http.Get("/readyz", [board = board_](const Request&, Response& response) {
    const auto stuck = board->why_unhealthy();
    answer(response, stuck.empty() ? board->read().why_not_ready() : stuck);
  });
  // Each open connection takes a thread, so none is kept for long.
  http.set_keep_alive_max_count(1).set_keep_alive_timeout(1).set_read_timeout(1).set_payload_max_length(0);
  // The library's default, SO_REUSEPORT, would let two relays share a port and answer each other's probes.
  http.set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  if (!http.bind_to_port(address.host, address.port)) {
    throw Error{Fault::config,
                fmt::format("cannot listen on {}:{}: {}", address.host, address.port, std::strerror(errno)),
                "give --listen a free port on an address of this host"};
  }
  server_->serving.start([shared = server_->http] { return shared->listen_after_bind(); });
  log::info("serving /metrics, /healthz and /readyz on {}:{}", address.host, address.port);
}

Monitor::~Monitor() {
  server_->http->stop();
  std::ignore = server_->serving.finished(Clock::now() + 100ms);  // a slow client must not hold up the exit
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

void require_healthy(const ListenAddress& address) {
  // A relay that listens on every address is asked on loopback.
  auto host = address.host;
  if (host == "0.0.0.0") host = "127.0.0.1";
  if (host == "::") host = "::1";
  httplib::Client client{host, address.port};
  client.set_connection_timeout(2s);
  client.set_read_timeout(2s);
  const auto response = client.Get("/healthz");
  if (!response)
    throw Error{Fault::temporary, fmt::format("no relay answers on {}:{}", host, address.port), "check --listen"};
  if (response->status != 200)
    throw Error{Fault::temporary, response->body.substr(0, response->body.find('\n')), "restart the relay"};
}

}  // namespace outbox
