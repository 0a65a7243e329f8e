#include "cdc/store/postgres_store.h"

#include <algorithm>

#include "base/job.h"
#include "cdc/store/cleanup.h"
#include "cdc/store/parked_table.h"

namespace outbox {
namespace {

/// Does the blocking work. It belongs to the running job.
class Writer {
 public:
  explicit Writer(DatabaseConfig config) : config_(std::move(config)) {}

  StoreResult write(const StoreBatch& batch) {
    try {
      if (!sql_) sql_.emplace(config_.address);
      if (std::ranges::any_of(batch.receipts, [](const Receipt& receipt) { return !receipt.row_id.empty(); })) {
        if (!cleanup_) cleanup_.emplace(*sql_, config_, require_table(*sql_, config_));
        cleanup_->clean(*sql_, batch.receipts);
      }
      const ParkedTable parked{*sql_, config_.slot};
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
  DatabaseConfig config_;
  std::optional<PgConnection> sql_;
  std::optional<Cleanup> cleanup_;
};

class PostgresStore final : public Store {
 public:
  explicit PostgresStore(DatabaseConfig config) : config_(std::move(config)) {}

  void begin(StoreBatch batch) override {
    if (!writer_) writer_ = std::make_shared<Writer>(config_);
    writing_.start([writer = writer_, work = std::move(batch)] { return writer->write(work); });
  }

  std::optional<StoreResult> poll() override {
    return writing_.finished() ? std::optional{writing_.take()} : std::nullopt;
  }

  void disconnect() override { writer_.reset(); }

 private:
  DatabaseConfig config_;
  std::shared_ptr<Writer> writer_;
  Job<StoreResult> writing_;
};

}  // namespace

void require_store(PgConnection& sql, const DatabaseConfig& config, const MappedTable& table) {
  if (config.after_confirm != AfterConfirm::keep) std::ignore = Cleanup{sql, config, table};
  if (config.parks) ParkedTable{sql, config.slot}.require_access();
}

std::unique_ptr<Store> make_postgres_store(const DatabaseConfig& config) {
  return std::make_unique<PostgresStore>(config);
}

}  // namespace outbox
