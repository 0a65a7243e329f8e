#include "publisher/stream/open_sink.h"

#include "publisher/stream/link.h"
#include "publisher/stream/partitioned_sink.h"
#include "publisher/stream/partitions.h"
#include "publisher/stream/stream_sink.h"

namespace outbox::stream {
namespace {

class SinkByName final : public PartitionedSink {
 public:
  explicit SinkByName(Config config) : config_(std::move(config)), supervisor_(config_.broker.confirm_timeout) {}

  void tend(Instant now, std::vector<Outcome>& outcomes) override {
    if (finding_.finished()) collect_targets(now);
    if (const auto order = supervisor_.next_order(now)) {
      finding_.start([config = config_] {
        auto connection = connect_to_any(config.broker);
        auto targets = waiting_for_setup([&] { return find_targets(*connection, config); });
        return std::pair{std::move(targets), std::move(connection)};
      });
    }
    PartitionedSink::tend(now, outcomes);
  }

  void watch(Wait& wait) const override {
    supervisor_.watch(wait);
    PartitionedSink::watch(wait);
  }

  [[nodiscard]] std::string stall_cause() const override {
    return is_serving() ? PartitionedSink::stall_cause() : supervisor_.stall_cause();
  }

 private:
  void collect_targets(Instant now) try {
    auto [targets, connection] = finding_.take();
    const auto& broker = config_.broker;
    std::vector<std::unique_ptr<Sink>> partitions;
    partitions.reserve(targets.size());
    for (auto& target : targets) {
      partitions.push_back(std::make_unique<StreamSink<Link>>(Link{std::move(target), std::exchange(connection, {})},
                                                              BrokerSupervisor{broker.confirm_timeout},
                                                              broker.max_message_size));
    }
    serve(std::move(partitions));
  } catch (const Error& error) {
    supervisor_.failed_to_open(error, now);
  }

  Config config_;
  BrokerSupervisor supervisor_;  ///< Paces the attempts. After one that succeeds, it gives no more orders.
  Job<std::pair<std::vector<Target>, std::unique_ptr<Connection>>> finding_;
};

}  // namespace

std::unique_ptr<Sink> make_sink(Config config) { return std::make_unique<SinkByName>(std::move(config)); }

}  // namespace outbox::stream
