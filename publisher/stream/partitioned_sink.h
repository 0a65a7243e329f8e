#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/sink.h"

namespace outbox::stream {

/// Gives each message to the sink of its partition, each of which thus gets an unbroken run of its own. It is ready
/// only while they all are, since the next message may be for any. A plain stream is the case of one partition.
class PartitionedSink : public Sink {
 public:
  /// Once. Until then it takes nothing.
  void serve(std::vector<std::unique_ptr<Sink>> partitions);

  void tend(Instant now, std::vector<Outcome>& outcomes) override;
  [[nodiscard]] bool ready() const override;
  void publish(Ticket ticket, const Message& message) override;
  void take_back() override;
  [[nodiscard]] bool stores_once() const override { return true; }
  void follow(const Origin& origin) override;
  [[nodiscard]] std::vector<SinkCounter> counters() const override;
  void flush(Instant now) override;
  void watch(Wait& wait) const override;
  [[nodiscard]] std::string stall_cause() const override;
  [[nodiscard]] std::string host(const Message& message) const override { return partition_of(message).host(message); }
  [[nodiscard]] bool connected() const override;

 protected:
  [[nodiscard]] bool is_serving() const { return !partitions_.empty(); }

 private:
  [[nodiscard]] Sink& partition_of(const Message& message) const {
    return *partitions_[message.partition_hash % partitions_.size()];
  }

  std::vector<std::unique_ptr<Sink>> partitions_;
  std::optional<Origin> origin_;
  std::int64_t unwritten_ = 0;  ///< Messages.
  Instant write_at_;
  bool is_pausing_ = false;
};

}  // namespace outbox::stream
