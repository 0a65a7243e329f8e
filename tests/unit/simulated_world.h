// A database and a broker that misbehave by a seed, and assert the promises as they are used.
#pragma once

#include <deque>
#include <map>
#include <random>
#include <set>

#include "publisher/amqp/confirms.h"
#include "relay/pipeline.h"

namespace outbox::simulation {

/// Thrown when a promise is broken.
class Violation : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

void require(bool condition, const char* promise, int event);

/// What outlives a crash of the relay. Events are numbered in commit order.
struct World {
  struct Fact {
    Event event;
    int key = 0;
    Lsn end;  ///< Of its transaction.
    bool invalid = false;
    bool poison = false;  ///< The broker closes the channel over it.
    bool stored = false, confirmed = false, returned = false, refused = false, parked = false, cleaned = false;
  };

  explicit World(std::uint32_t seed);

  /// Never true once the world has healed.
  bool fault(int one_in);
  bool chance(int one_in) { return random() % static_cast<unsigned>(one_in) == 0; }
  void confirm_slot(Lsn position);
  void store(int number);

  std::mt19937 random;
  PipelineConfig config;
  std::vector<Fact> facts;
  Lsn slot;
  Lsn saved_slot;  ///< Where a database restart goes back to.
  bool healed = false;
  int faults = 0;
};

class ScriptedSource final : public Source {
 public:
  explicit ScriptedSource(World& world) : world_(world) {}
  SourceState tend(Instant now, Lsn settled) override;
  SourceItem next() override;
  [[nodiscard]] bool mid_transaction() const override { return open_end_.has_value(); }
  void watch(Wait&, bool) const override {}
  [[nodiscard]] std::string trouble() const override { return {}; }
  Lsn close(Lsn settled, Instant) override;

 private:
  World& world_;
  bool connected_ = false;
  std::size_t cursor_ = 0;
  std::optional<Lsn> open_end_;
  Lsn received_;
};

/// Answers through the real ConfirmTracker: late, out of order, cumulatively, or never.
class ScriptedSink final : public Sink {
 public:
  explicit ScriptedSink(World& world) : world_(world) {}
  void tend(Instant now, std::vector<Outcome>& outcomes) override;
  [[nodiscard]] bool ready() const override { return ready_; }
  void publish(Ticket ticket, const Message& message) override;
  void flush(Instant) override {}
  void watch(Wait&) const override {}
  [[nodiscard]] std::string trouble() const override { return {}; }
  [[nodiscard]] bool connected() const override { return true; }

 private:
  struct Publish {
    std::uint64_t tag;
    int number;
    bool accepted = true;
    bool routed = true;
  };

  /// False if the broker closed the channel.
  bool receive(Publish publish);
  void answer(std::vector<Outcome>& outcomes);
  void abandon(Verdict oldest, Verdict rest, std::vector<Outcome>& outcomes);

  World& world_;
  ConfirmTracker tracker_;
  std::uint64_t next_tag_ = 1;
  std::deque<Publish> on_the_wire_;
  std::deque<Publish> unanswered_;
  bool ready_ = true;
};

class ScriptedStore final : public Store {
 public:
  explicit ScriptedStore(World& world) : world_(world) {}
  void begin(StoreBatch batch) override;
  std::optional<StoreResult> poll() override;
  void disconnect() override {}

 private:
  World& world_;
  std::optional<StoreBatch> batch_;
};

}  // namespace outbox::simulation
