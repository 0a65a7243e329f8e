// The relay's two links to the simulated database.
#pragma once

#include "cdc/store/record_pacer.h"
#include "tests/simulation/world.h"

namespace outbox::simulation {

/// Carries out the real SlotSupervisor's tasks and the real RecordPacer's writes against the world, as SlotSource does
/// against PostgreSQL.
class SimulatedSource final : public Source {
 public:
  static constexpr int kStreamSocket = 1;
  static constexpr int kSqlSocket = 2;

  explicit SimulatedSource(World& world);

  SourceState tend(Instant now, const Position& settled) override;
  SourceItem next() override;
  std::optional<Lsn> close(Instant now, const Position& settled, Instant deadline, Wait& wait) override;
  void watch(Wait& wait, bool wants_more) const override;
  [[nodiscard]] const OutboxTables& tables() const override { return tables_; }
  [[nodiscard]] const Origin* origin() const override {
    return world_.has_stream && stream_ ? &stream_->origin : nullptr;
  }
  [[nodiscard]] bool mid_transaction() const override { return stream_ && stream_->event > 0; }
  [[nodiscard]] std::string stall_cause() const override { return supervisor_.stall_cause(); }

  [[nodiscard]] Recording recording() const override { return {pacer_.has_value()}; }

  /// Whether it said goodbye in full, with its final position recorded.
  [[nodiscard]] bool has_left_cleanly() const { return released_ && recorded_all_; }
  [[nodiscard]] bool is_readable(int socket) const;

 private:
  [[nodiscard]] Lsn record(Instant now, const Position& settled);
  void report(Lsn settled);
  void follow_supervisor(Instant now);
  void start(SlotSupervisor::Task task);
  [[nodiscard]] bool has_frame() const;

  World& world_;
  SlotSupervisor supervisor_;
  OutboxTables tables_;
  std::shared_ptr<Stream> stream_;
  LateJob<std::shared_ptr<Stream>> task_;  ///< Gives the stream that is open after it.
  std::optional<Error> failure_;
  std::optional<RecordPacer> pacer_;
  LateJob<RecordPacer::Written> writing_;
  Lsn reported_;
  bool released_ = false;
  bool recorded_all_ = false;
};

class SimulatedStore final : public Store {
 public:
  SimulatedStore(World& world, bool cleans_table) : world_(world), cleans_table_(cleans_table) {}

  [[nodiscard]] bool cleans_table() const override { return cleans_table_; }
  void begin(StoreBatch batch) override;
  std::optional<StoreResult> poll() override;
  void disconnect() override { restores_.reset(); }

 private:
  World& world_;
  std::optional<int> restores_;  ///< As of the first batch of a stream.
  bool cleans_table_;
  LateJob<StoreResult> writing_;
};

}  // namespace outbox::simulation
