#include "cdc/source/query_source.h"

namespace outbox {
namespace {

class QuerySource final : public Source {
 public:
  QuerySource(std::unique_ptr<PgConnection> sql, std::vector<EventQuery> queries, OutboxTables tables)
      : sql_(std::move(sql)), queries_(std::move(queries)), tables_(std::move(tables)) {
    sql_->query("SET statement_timeout = 0");  // the statement lasts for as long as the broker takes
    if (!queries_.empty()) sql_->stream_query(queries_.front().sql);
  }

  SourceState tend(Instant now, const Position&) override {
    now_ = now;
    return SourceState::streaming;
  }

  SourceItem next() override {
    if (current_ == queries_.size()) return Exhausted{};
    if (is_between_queries_ && sql_->ends_rows()) {
      is_between_queries_ = false;
      sql_->stream_query(queries_[current_].sql);
    }
    auto row = is_between_queries_ ? std::nullopt : sql_->next_row();
    for (; row && !row->empty(); row = sql_->next_row()) {
      give_up_at_.reset();
      if (auto event = queries_[current_].to_event(*row)) return std::move(*event);
    }
    if (!row) {
      // The time runs only while we are asking, so a slow broker is never blamed on PostgreSQL.
      if (!give_up_at_) give_up_at_ = now_ + sql_->timeout();
      if (now_ < *give_up_at_) return NothingYet{};
      throw Error{Fault::temporary, "PostgreSQL has sent no row for " + describe(sql_->timeout()),
                  "if it is still sorting a large table, allow longer with --timeout"};
    }
    give_up_at_.reset();
    if (++current_ == queries_.size()) return Exhausted{};
    is_between_queries_ = true;
    return NothingYet{};
  }

  void watch(Wait& wait, bool wants_more) const override {
    if (!wants_more) return;
    wait.readable(sql_->socket());
    wait.until(give_up_at_.value_or(Instant{}));  // libpq may hold rows that the socket no longer shows
  }

  [[nodiscard]] bool mid_transaction() const override { return false; }
  [[nodiscard]] std::string stall_cause() const override { return {}; }
  [[nodiscard]] const OutboxTables& tables() const override { return tables_; }
  std::optional<Lsn> close(Instant, const Position&, Instant, Wait&) override { return Lsn{}; }

 private:
  std::unique_ptr<PgConnection> sql_;
  std::vector<EventQuery> queries_;
  std::size_t current_ = 0;
  bool is_between_queries_ = false;
  OutboxTables tables_;
  Instant now_;
  std::optional<Instant> give_up_at_;
};

}  // namespace

std::unique_ptr<Source> make_query_source(std::unique_ptr<PgConnection> sql, std::vector<EventQuery> queries,
                                          OutboxTables tables) {
  return std::make_unique<QuerySource>(std::move(sql), std::move(queries), std::move(tables));
}

}  // namespace outbox
