#include "publisher/http/endpoint_sink.h"

#include <array>

#include "base/job.h"
#include "publisher/http/credentials.h"
#include "publisher/http/endpoint_supervisor.h"

namespace outbox {
namespace {

/// Carries out what an EndpointSupervisor and a RequestQueue decide.
class EndpointSink final : public Sink {
 public:
  explicit EndpointSink(EndpointConfig config) : config_(std::move(config)) {}

  void tend(Instant now, std::vector<Outcome>& outcomes) override {
    now_ = now;
    std::ranges::move(std::exchange(taken_back_, {}), std::back_inserter(outcomes));
    renew_credentials(now);
    if (supervisor_.should_connect(now)) client_.start(kOnlyConnecting, {.url = config_.url, .method = nullptr});
    for (const auto& response : client_.tend(now)) {
      if (response.id == kOnlyConnecting) {
        supervisor_.connected(response, now);
      } else {
        ++requests_[static_cast<std::size_t>(std::clamp(response.status / 100, 1, 5) - 1)];
        supervisor_.answered(response, now, queue_, outcomes);
      }
    }
    if (client_.is_idle() && supervisor_.should_renew_connections(now)) client_.forget_connections();
  }

  [[nodiscard]] bool ready() const override {
    return supervisor_.may_post(now_) && queue_.has_room() && taken_back_.empty();
  }

  void publish(Ticket ticket, const Message& message) override { queue_.add(encode_event(ticket, message, config_)); }

  void flush(Instant /*now*/) override {
    while (const auto id = supervisor_.may_post(now_) ? queue_.start() : std::nullopt) {
      const auto events = queue_.events_of(*id);
      auto request = make_request(events, config_);
      credentials_.add_to(request, events, wall_clock());
      client_.start(*id, std::move(request));
    }
  }

  void take_back() override {
    queue_.take_back(taken_back_);
    supervisor_.forget_overload();
  }

  void watch(Wait& wait) const override {
    client_.watch(wait);
    supervisor_.watch(wait, now_);
    if (has_files() && !reading_.started()) wait.until(read_at_);
    if (!taken_back_.empty()) wait.not_at_all();
  }

  [[nodiscard]] bool keeps_order() const override { return true; }
  [[nodiscard]] std::string host(const Message& /*message*/) const override { return config_.origin.host; }
  [[nodiscard]] bool connected() const override { return supervisor_.is_reached(); }
  [[nodiscard]] std::string stall_cause() const override { return supervisor_.stall_cause(); }

  [[nodiscard]] std::vector<SinkCounter> counters() const override {
    constexpr std::array kClasses{"none", "2xx", "3xx", "4xx", "5xx"};
    std::vector<SinkCounter> all;
    all.reserve(kClasses.size());
    for (const auto* status : kClasses)
      all.push_back({"http_requests_total", "Requests that have ended, by their status.", requests_[all.size()],
                     "status", status});
    return all;
  }

 private:
  static constexpr RequestQueue::RequestId kOnlyConnecting = 0;
  static constexpr Duration kReadInterval = 1s;

  [[nodiscard]] bool has_files() const { return !config_.header_files.empty() || !config_.signing_key_file.empty(); }

  // A file that is being replaced may be missing or empty for a moment, and a pipe can be read only once.
  void renew_credentials(Instant now) {
    try {
      if (reading_.finished()) {
        credentials_ = reading_.take();
        unreadable_.clear();
      }
    } catch (const Error& error) {
      unreadable_.report(error.cause() + "; going on with what was read before");
    }
    if (!has_files() || now < read_at_ || reading_.started()) return;
    read_at_ = now + kReadInterval;
    reading_.start([config = config_] { return Credentials::read(config); });
  }

  EndpointConfig config_;
  Credentials credentials_ = Credentials::read(config_);
  Job<Credentials> reading_;
  Instant read_at_ = Clock::now() + kReadInterval;
  log::Trouble unreadable_;
  HttpClient client_{config_.client()};
  RequestQueue queue_{config_};
  EndpointSupervisor supervisor_{config_};
  std::vector<Outcome> taken_back_;
  std::array<std::uint64_t, 5> requests_{};
  Instant now_;  ///< Of this turn.
};

}  // namespace

std::unique_ptr<Sink> make_endpoint_sink(EndpointConfig config) {
  return std::make_unique<EndpointSink>(std::move(config));
}

}  // namespace outbox
