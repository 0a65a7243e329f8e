// The relay's link to the simulated broker.
#pragma once

#include <deque>

#include "publisher/amqp/confirms.h"
#include "tests/simulation/world.h"

namespace outbox::simulation {

/// Both ends of one channel. The broker answers through the real ConfirmTracker: late, out of order, cumulatively, or
/// never.
class SimulatedChannel {
 public:
  SimulatedChannel(World& world, Duration confirm_timeout)
      : world_(world), confirm_timeout_(confirm_timeout), broker_restarts_(world.broker_restarts) {}

  ChannelReport tend(std::vector<Outcome>& outcomes);
  void publish(Ticket ticket, const Message& message);
  [[nodiscard]] bool ready() const { return !blocked_ && on_the_wire_.size() < kSocketBuffer; }
  [[nodiscard]] bool is_readable() const;
  [[nodiscard]] Instant gives_up_at() const { return gives_up_at_; }

 private:
  static constexpr std::size_t kSocketBuffer = 6;

  struct Publish {
    std::uint64_t tag;
    int number;
    bool accepted = true;
    bool routed = true;
  };

  std::optional<ChannelEnd> exchange_frames(std::vector<Outcome>& outcomes);
  /// Gives the verdict on the message if the broker closes the channel over it.
  std::optional<Verdict> receive(Publish publish);
  void answer(std::vector<Outcome>& outcomes);
  [[nodiscard]] bool has_work() const;

  World& world_;
  Duration confirm_timeout_;
  int broker_restarts_;
  ConfirmTracker tracker_;
  std::uint64_t next_tag_ = 1;
  std::deque<Publish> on_the_wire_;
  std::deque<Publish> unanswered_;
  Instant works_at_;
  Instant gives_up_at_ = Instant::max();  ///< Set once the broker has stopped answering.
  bool blocked_ = false;
  bool nacked_ = false;
};

/// Opens the channels that the real BrokerSupervisor asks for, as BrokerSink does.
class SimulatedSink final : public WatchedSink {
 public:
  explicit SimulatedSink(World& world)
      : world_(world), supervisor_(500ms, static_cast<std::uint32_t>(world.random())) {}

  void tend(Instant now, std::vector<Outcome>& outcomes) override;
  void publish(Ticket ticket, const Message& message) override;
  void flush(Instant) override {}
  void watch(Wait& wait) const override;
  [[nodiscard]] bool ready() const override { return channel_ && channel_->ready(); }
  [[nodiscard]] std::string stall_cause() const override { return supervisor_.stall_cause(); }
  [[nodiscard]] bool connected() const override { return supervisor_.connected(); }

  [[nodiscard]] bool is_readable(int socket) const override {
    return socket == kSocket && channel_ && channel_->is_readable();
  }

 private:
  World& world_;
  BrokerSupervisor supervisor_;
  std::optional<SimulatedChannel> channel_;
  LateJob<BrokerSupervisor::Order> opening_;  ///< Gives its order back.
};

}  // namespace outbox::simulation
