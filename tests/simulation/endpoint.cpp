#include "tests/simulation/endpoint.h"

#include <algorithm>
#include <list>

#include "publisher/http/endpoint_supervisor.h"

namespace outbox::simulation {
namespace {

HttpResponse answer_request(World& world, RequestQueue::RequestId id, const std::vector<std::string>& events,
                            bool was_repeat_forbidden) {
  HttpResponse response{.id = id, .reach = HttpResponse::Reach::connected, .status = 200};
  if (world.now < world.broker_back_at) response.reach = HttpResponse::Reach::unreachable;
  if (response.reach != HttpResponse::Reach::connected || events.empty()) return response;
  const auto has_poison = std::ranges::any_of(events, [&](const std::string& each) { return world.fact(each).poison; });
  if (has_poison || world.now < world.alarm_until || world.mishap(15)) {
    response.status = std::array{500, 500, 503, has_poison ? 502 : 429, 500, 403}.at(world.random() % 6);
    world.count("request failed");
    for (const auto& each : events) world.fact(each).refused = true;
    return response;
  }
  if (world.mishap(20)) response.status = 0;
  for (const auto& each : events) {
    world.store(std::stoi(each), was_repeat_forbidden);
    world.fact(each).confirmed = world.fact(each).confirmed || response.status != 0;
  }
  return response;
}

class SimulatedEndpoint final : public WatchedSink {
 public:
  explicit SimulatedEndpoint(World& world)
      : world_(world), queue_(any_config(world)), supervisor_({}, static_cast<std::uint32_t>(world.random())) {}

  void tend(Instant now, std::vector<Outcome>& outcomes) override {
    now_ = now;
    std::ranges::move(std::exchange(taken_back_, {}), std::back_inserter(outcomes));
    if (supervisor_.should_connect(now)) start(0, {});
    std::erase_if(requests_, [&](LateJob<HttpResponse>& request) {
      if (!request.finished()) return false;
      const auto response = request.take(world_);
      response.id == 0 ? supervisor_.connected(response, now) : supervisor_.answered(response, now, queue_, outcomes);
      return true;
    });
    // A copy that a failed request may have left is that failure's duplicate, and not a later stop's.
    for (const auto& outcome : outcomes) {
      const auto id = ids_.extract(outcome.ticket).mapped();
      if (outcome.verdict == Verdict::unsent) world_.fact(id).sent = false;
    }
  }

  void publish(Ticket ticket, const Message& message) override {
    require(ready(), "a message was given to a sink that was not ready", std::stoi(message.id));
    ++world_.actions;
    ids_[ticket] = message.id;
    world_.fact(message.id).sent = true;
    queue_.add({ticket, message.ordering_key, message.id, {}, "body", message.is_second_hand});
  }

  void flush(Instant) override {
    while (const auto id = supervisor_.may_post(now_) ? queue_.start() : std::nullopt) {
      std::vector<std::string> events;
      for (const auto& event : queue_.events_of(*id)) events.push_back(event.id);
      start(*id, events);
    }
  }

  void take_back() override {
    queue_.take_back(taken_back_);
    supervisor_.forget_overload();
  }

  void watch(Wait& wait) const override {
    supervisor_.watch(wait, now_);
    if (!taken_back_.empty()) wait.not_at_all();
  }

  [[nodiscard]] bool ready() const override {
    return supervisor_.may_post(now_) && queue_.has_room() && taken_back_.empty();
  }
  [[nodiscard]] bool keeps_order() const override { return true; }
  [[nodiscard]] bool connected() const override { return supervisor_.is_reached(); }
  [[nodiscard]] std::string stall_cause() const override { return supervisor_.stall_cause(); }
  [[nodiscard]] bool is_readable(int) const override { return false; }

 private:
  static EndpointConfig any_config(World& world) {
    EndpointConfig config;
    config.batch = world.chance(2) ? 1 : 5;
    config.concurrency = world.chance(2) ? 1 : 3;
    return config;
  }

  void start(RequestQueue::RequestId id, const std::vector<std::string>& events) {
    // A dead relay's request can arrive after its successor has sent the same events and stopped.
    const bool is_forbidden =
        std::ranges::any_of(events, [&](const auto& each) { return world_.fact(each).must_not_repeat; });
    requests_.emplace_back().start(world_, world_.mishap(8) ? 300ms : 5ms, [&world = world_, id, events, is_forbidden] {
      return answer_request(world, id, events, is_forbidden);
    });
  }

  World& world_;
  RequestQueue queue_;
  EndpointSupervisor supervisor_;
  std::list<LateJob<HttpResponse>> requests_;
  std::vector<Outcome> taken_back_;
  std::map<Ticket, std::string> ids_;  ///< Of the messages that await an outcome.
  Instant now_;
};

}  // namespace

std::unique_ptr<WatchedSink> make_endpoint_sink(World& world) { return std::make_unique<SimulatedEndpoint>(world); }

}  // namespace outbox::simulation
