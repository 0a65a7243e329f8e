#include "cdc/store/postgres_store.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/job.h"
#include "cdc/catalog/transactions.h"
#include "cdc/store/park_requests.h"
#include "cdc/store/set_aside.h"
#include "cdc/store/set_aside_table.h"
#include "cdc/store/slot_cleanup.h"

namespace outbox {
namespace {

constexpr Bytes kLargestKeptBuffer = mebibytes(4);

Bytes largest_row_of(const SetAsideWork& work, const SetAsideAnswer& answer) {
  Bytes largest;
  for (const auto& addition : work.additions) largest = std::max(largest, stored_size_of(addition.event->row));
  for (const auto& chain : answer.chains) largest = std::max(largest, chain.head.size);
  return largest;
}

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
      keeps_order_ = keeps_order_ || batch.set_aside.reload;
      if (!sql_) connect();
      if (!batch.receipts.empty()) {
        if (!cleanup_) cleanup_.emplace(*sql_, config_.capture, config_.cleanup);
        cleanup_->clean(*sql_, batch.receipts);
      }
      const auto& slot = config_.capture.slot;
      StoreResult result{.park_requested = batch.held_id && is_parking_requested(*sql_, slot, *batch.held_id)};
      if (!batch.set_aside.empty()) result.set_aside = perform(*sql_, slot, batch.set_aside);
      // libpq never shrinks its buffers, and would keep two copies of a large row.
      if (largest_row_of(batch.set_aside, result.set_aside) > kLargestKeptBuffer) sql_.reset();
      return result;
    } catch (const Error& error) {
      sql_.reset();      // it may be in a failed transaction
      cleanup_.reset();  // the table may have changed
      return {.failure = error};
    }
  }

 private:
  // A writer lasts for one stream. A server that has started since may have lost events that were set aside, and a
  // later event of the same key must not be written there before the new stream has brought them again.
  void connect() {
    sql_.emplace(config_.address);
    sql_->query(fmt::format("SET lock_timeout = {}", lock_patience(*sql_).count()));
    if (!keeps_order_) return;
    const auto start = sql_->query("SELECT pg_postmaster_start_time() AS time").text("time");
    if (server_start_.empty()) server_start_ = start;
    if (start != server_start_)
      throw Error{Fault::temporary, "PostgreSQL is no longer the server that the events came from"};
  }

  WriterConfig config_;
  bool keeps_order_ = false;
  std::string server_start_;
  std::optional<PgConnection> sql_;
  std::optional<SlotCleanup> cleanup_;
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

// A table that is locked, as by CREATE INDEX, must not keep the others waiting. It is tested with its first event.
void require_cleanup(PgConnection& sql, const CleanupConfig& cleanup, const CapturedTables& tables) {
  if (!cleanup.is_on()) return;
  sql.query("SET lock_timeout = '100ms'");
  for (const auto& table : tables) {
    try {
      if (table.is_read()) std::ignore = cleanup_for(sql, cleanup, table);
    } catch (const Error& error) {
      if (error.sqlstate() != "55P03") throw;  // lock_not_available
    }
  }
  sql.query("SET lock_timeout = 0");
}

void require_store(PgConnection& sql, const StoreNeeds& needs, const std::string& slot, const CapturedTables& tables) {
  require_cleanup(sql, needs.cleanup, tables);
  if (needs.sets_aside) require_access_to_entries(sql, slot);
}

std::unique_ptr<Store> make_postgres_store(PostgresAddress address, CaptureConfig capture, CleanupConfig cleanup) {
  return std::make_unique<PostgresStore>(WriterConfig{std::move(address), std::move(capture), cleanup});
}

}  // namespace outbox
