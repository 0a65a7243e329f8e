#include "tests/simulation/stream_sink.h"

#include "publisher/stream/partitioned_sink.h"
#include "publisher/stream/stream_sink.h"
#include "publisher/stream/unconfirmed.h"

namespace outbox::simulation {
namespace {

/// Both ends of one connection.
class SimulatedPublisher {
 public:
  SimulatedPublisher(World& world, StreamLog& log, Duration confirm_timeout)
      : world_(world), log_(log), confirm_timeout_(confirm_timeout), broker_restarts_(world.broker_restarts) {
    log.notice_restart();
  }
  SimulatedPublisher(const SimulatedPublisher&) = delete;
  SimulatedPublisher& operator=(const SimulatedPublisher&) = delete;
  ~SimulatedPublisher() {
    if (is_alive() && restores_ == world_.restores) log_.deliver_late(std::move(on_the_wire_));
  }

  [[nodiscard]] static stream::Dialect dialect() { return {}; }
  [[nodiscard]] bool ready() const { return on_the_wire_.size() < 6; }
  [[nodiscard]] bool idle() const { return unconfirmed_.empty(); }
  [[nodiscard]] bool is_alive() const { return broker_restarts_ == world_.broker_restarts; }
  [[nodiscard]] bool is_readable() const {
    return !is_alive() || (!idle() && gives_up_at_ == Instant::max() && world_.now >= works_at_);
  }
  static void flush() {}

  void watch(Wait& wait) const {
    wait.readable(WatchedSink::kSocket);
    wait.until(gives_up_at_);
  }

  void publish(Ticket ticket, std::optional<stream::PublishingId> id, const stream::Entry& entry) {
    if (idle()) works_at_ = world_.within(world_.mishap(4) ? 300ms : 5ms);
    const int number = std::stoi(entry.bytes.substr(entry.bytes.rfind(' ')));
    if (on_the_wire_.empty()) restores_ = world_.restores;
    if (world_.facts[static_cast<std::size_t>(number)].undone) restores_ = -1;
    unconfirmed_.add(id.value(), ticket);
    on_the_wire_.push_back({log_.name(), *id, stream::read_stamp(entry.bytes).value(), number});
  }

  ChannelReport tend(Instant now, std::vector<Outcome>& outcomes) {
    using enum ChannelEnd::Kind;
    if (!is_readable() && now < gives_up_at_) return {};
    ++world_.actions;
    if (!is_alive()) {
      if (world_.chance(2)) log_.count_without_storing(on_the_wire_);
      return end(connection_lost, "broker cut", outcomes);
    }
    if (now >= gives_up_at_) return end(unanswered, "confirm timeout", outcomes);
    if (!on_the_wire_.empty() && world_.mishap(200)) {  // the messages after it are stored all the same
      world_.facts[static_cast<std::size_t>(on_the_wire_.front().number)].refused = true;
      for (on_the_wire_.pop_front(); !on_the_wire_.empty(); on_the_wire_.pop_front()) log_.write(on_the_wire_.front());
      return end(connection_lost, "publish error", outcomes);
    }
    for (; !on_the_wire_.empty() && !world_.chance(4); on_the_wire_.pop_front()) {
      log_.write(on_the_wire_.front());
      unanswered_.push_back(on_the_wire_.front().id);
    }
    if (world_.mishap(30)) {
      gives_up_at_ = now + confirm_timeout_;
      return {};
    }
    works_at_ = world_.within(5ms);
    return {.confirmed = confirm_some(outcomes)};
  }

 private:
  bool confirm_some(std::vector<Outcome>& outcomes) {
    std::ranges::shuffle(unanswered_, world_.random);
    const auto before = unanswered_.size();
    for (; !unanswered_.empty() && !world_.chance(3); unanswered_.pop_back()) {
      log_.replicate();
      unconfirmed_.confirm(unanswered_.back(), outcomes);
    }
    return unanswered_.size() < before;
  }

  ChannelReport end(ChannelEnd::Kind kind, const std::string& fault, std::vector<Outcome>& outcomes) {
    if (!idle()) world_.count(fault);
    unconfirmed_.abandon(kind == ChannelEnd::Kind::unanswered ? Verdict::unanswered : Verdict::unknown, fault,
                         outcomes);
    return {.end = ChannelEnd{kind, fault}};
  }

  World& world_;
  StreamLog& log_;
  Duration confirm_timeout_;
  int broker_restarts_;
  int restores_ = 0;  ///< When the oldest message on the wire was read.
  stream::Unconfirmed unconfirmed_;
  std::deque<Numbered> on_the_wire_;
  std::vector<stream::PublishingId> unanswered_;
  Instant works_at_;
  Instant gives_up_at_ = Instant::max();  ///< Set once the link has stalled.
};

/// Stands for stream::Link.
class SimulatedLink {
 public:
  SimulatedLink(World& world, StreamLog& log) : world_(world), log_(log) {}

  [[nodiscard]] SimulatedPublisher* publisher() const { return surveying_.started() ? nullptr : publisher_.get(); }
  void hang_up() { publisher_.reset(); }

  void connect(const BrokerSupervisor::Order& order) {
    require(!publisher_ && !connecting_.started(), "an order does not fit the link");
    connecting_.start(world_, 50ms, [&world = world_, order] {
      if (world.now < world.broker_back_at) throw Error{Fault::temporary, "broker away"};
      return order.confirm_timeout;
    });
  }

  std::optional<BrokerSupervisor::Opened> take_connection() {
    if (!connecting_.finished()) return std::nullopt;
    publisher_ = std::make_shared<SimulatedPublisher>(world_, log_, connecting_.take(world_));
    return BrokerSupervisor::Opened{};
  }

  void start_survey(const stream::Question& question) {
    require(publisher_->idle(), "a survey began with confirms outstanding");
    surveying_.start(world_, 30ms, [&world = world_, &log = log_, connection = std::weak_ptr{publisher_}, question] {
      if (const auto publisher = connection.lock(); publisher && publisher->is_alive() && !world.mishap(20))
        return stream::survey(log, question);
      world.count("survey failed");
      throw Error{Fault::temporary, "survey failed"};
    });
  }

  std::optional<stream::Survey> take_survey() {
    return surveying_.finished() ? std::optional{surveying_.take(world_)} : std::nullopt;
  }

 private:
  World& world_;
  StreamLog& log_;
  std::shared_ptr<SimulatedPublisher> publisher_;
  LateJob<Duration> connecting_;
  LateJob<stream::Survey> surveying_;
};

/// Holds what the sink says against what the stream has.
class AuditedSink final : public WatchedSink {
 public:
  AuditedSink(World& world, std::deque<StreamLog>& logs) : world_(world) {
    std::vector<std::unique_ptr<Sink>> partitions;
    for (auto& log : logs) {
      auto partition = std::make_unique<stream::StreamSink<SimulatedLink>>(
          SimulatedLink{world, log}, BrokerSupervisor{500ms, static_cast<std::uint32_t>(world.random())}, mebibytes(1));
      links_.push_back(&partition->link());
      partitions.push_back(std::move(partition));
    }
    sink_.serve(std::move(partitions));
  }

  void tend(Instant now, std::vector<Outcome>& outcomes) override {
    sink_.tend(now, outcomes);
    for (const auto& outcome : outcomes) {
      ++world_.actions;
      require(ids_.contains(outcome.ticket), "a message had two outcomes");
      const auto id = ids_.extract(outcome.ticket).mapped();
      if (outcome.verdict != Verdict::confirmed) continue;
      require(world_.fact(id).stored, "an event was confirmed but not stored", std::stoi(id));
      world_.fact(id).confirmed = true;
    }
    const auto counters = sink_.counters();
    if (std::exchange(already_stored_, counters[0].value) != counters[0].value) world_.count("already stored");
    if (std::exchange(restores_, counters[1].value) != counters[1].value) world_.count("restore noticed");
    require(restores_ == 0 || world_.restores > 0, "a restore was reported that did not happen");
  }

  void publish(Ticket ticket, const Message& message) override {
    require(ready(), "a message was given to a sink that was not ready", std::stoi(message.id));
    ++world_.actions;
    ids_[ticket] = message.id;
    sink_.publish(ticket, message);
  }

  [[nodiscard]] bool is_readable(int socket) const override {
    return socket == kSocket && std::ranges::any_of(links_, [](const SimulatedLink* link) {
             return link->publisher() != nullptr && link->publisher()->is_readable();
           });
  }

  void flush(Instant now) override { sink_.flush(now); }
  void take_back() override { sink_.take_back(); }
  void follow(const Origin& origin) override { sink_.follow(origin); }
  void watch(Wait& wait) const override { sink_.watch(wait); }
  [[nodiscard]] bool ready() const override { return sink_.ready(); }
  [[nodiscard]] std::string stall_cause() const override { return sink_.stall_cause(); }
  [[nodiscard]] bool connected() const override { return sink_.connected(); }

 private:
  World& world_;
  stream::PartitionedSink sink_;
  std::vector<const SimulatedLink*> links_;
  std::map<Ticket, std::string> ids_;  ///< Of the messages that await an outcome.
  std::uint64_t already_stored_ = 0;
  std::uint64_t restores_ = 0;
};

}  // namespace

std::unique_ptr<WatchedSink> make_stream_sink(World& world, std::deque<StreamLog>& partitions) {
  return std::make_unique<AuditedSink>(world, partitions);
}

}  // namespace outbox::simulation
