#include "cdc/store/postgres_store.h"

#include <algorithm>

#include "base/job.h"
#include "cdc/slot/requirements.h"
#include "cdc/store/parked_table.h"

namespace outbox {
namespace {

struct WriterConfig {
  PostgresAddress address;
  CaptureConfig capture;
  CleanupConfig cleanup;
};

/// Does the blocking work. It belongs to the running job.
class Writer {
 public:
  explicit Writer(WriterConfig config) : config_(std::move(config)) {}

  StoreResult write(const StoreBatch& batch) {
    try {
      if (!sql_) sql_.emplace(config_.address);
      if (std::ranges::any_of(batch.receipts, [](const Receipt& receipt) { return !receipt.row_id.empty(); })) {
        if (!cleanup_) cleanup_.emplace(*sql_, config_.cleanup, require_table(*sql_, config_.capture));
        cleanup_->clean(*sql_, batch.receipts);
      }
      // A parked entry goes after its row is cleaned up, so a crash in between leaves something to retry.
      const ParkedTable parked{*sql_, config_.capture.slot};
      std::vector<std::int64_t> delivered;
      for (const auto& receipt : batch.receipts) {
        if (receipt.parked_entry) delivered.push_back(*receipt.parked_entry);
      }
      if (!delivered.empty()) parked.remove(delivered);
      if (!batch.parkings.empty()) parked.park(batch.parkings);
      return {.park_requested = batch.held_id && parked.is_requested(*batch.held_id)};
    } catch (const Error& error) {
      sql_.reset();      // it may be in a failed transaction
      cleanup_.reset();  // the table may have changed
      return {.failure = error};
    }
  }

 private:
  WriterConfig config_;
  std::optional<PgConnection> sql_;
  std::optional<Cleanup> cleanup_;
};

class PostgresStore final : public Store {
 public:
  explicit PostgresStore(WriterConfig config) : config_(std::move(config)) {}

  [[nodiscard]] bool cleans_table() const override { return config_.cleanup.is_on(); }

  void begin(StoreBatch batch) override {
    if (!writer_) writer_ = std::make_shared<Writer>(config_);
    writing_.start([writer = writer_, work = std::move(batch)] { return writer->write(work); });
  }

  std::optional<StoreResult> poll() override {
    return writing_.finished() ? std::optional{writing_.take()} : std::nullopt;
  }

  // A running job has its own reference, so the connection closes when that ends.
  void disconnect() override { writer_.reset(); }

 private:
  WriterConfig config_;
  std::shared_ptr<Writer> writer_;
  Job<StoreResult> writing_;
};

}  // namespace

void require_store(PgConnection& sql, const StoreNeeds& needs, const std::string& slot, const MappedTable& table) {
  if (needs.cleanup.is_on()) std::ignore = Cleanup{sql, needs.cleanup, table};
  if (needs.parking) ParkedTable{sql, slot}.require_access();
}

std::unique_ptr<Store> make_postgres_store(PostgresAddress address, CaptureConfig capture, CleanupConfig cleanup) {
  return std::make_unique<PostgresStore>(WriterConfig{std::move(address), std::move(capture), cleanup});
}

}  // namespace outbox
