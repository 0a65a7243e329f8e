#include "cdc/source/query_source.h"

namespace outbox {
namespace {

class QuerySource final : public Source {
 public:
  QuerySource(std::unique_ptr<PgConnection> sql, const std::string& query, std::function<Event(const Result&)> to_event,
              Layout accepted_table)
      : sql_(std::move(sql)), to_event_(std::move(to_event)), accepted_table_(std::move(accepted_table)) {
    sql_->query("SET statement_timeout = 0");  // the statement lasts for as long as the broker takes
    sql_->stream_query(query);
  }

  SourceState tend(Instant now, const Position&) override {
    now_ = now;
    return SourceState::streaming;
  }

  SourceItem next() override {
    const auto row = sql_->next_row();
    if (!row) {
      // The time runs only while we are asking, so a slow broker is never blamed on PostgreSQL.
      if (!give_up_at_) give_up_at_ = now_ + sql_->timeout();
      if (now_ < *give_up_at_) return NothingYet{};
      throw Error{Fault::temporary, "PostgreSQL has sent no row for " + describe(sql_->timeout()),
                  "if it is still sorting a large table, allow longer with --timeout"};
    }
    give_up_at_.reset();
    if (row->empty()) return Exhausted{};
    return to_event_(*row);
  }

  void watch(Wait& wait, bool wants_more) const override {
    if (!wants_more) return;
    wait.readable(sql_->socket());
    wait.until(give_up_at_.value_or(Instant{}));  // libpq may hold rows that the socket no longer shows
  }

  [[nodiscard]] bool mid_transaction() const override { return false; }
  [[nodiscard]] std::string trouble() const override { return {}; }
  [[nodiscard]] const Layout& accepted_table() const override { return accepted_table_; }
  std::optional<Lsn> close(Instant, const Position&, Instant, Wait&) override { return Lsn{}; }

 private:
  std::unique_ptr<PgConnection> sql_;
  std::function<Event(const Result&)> to_event_;
  Layout accepted_table_;
  Instant now_;
  std::optional<Instant> give_up_at_;
};

}  // namespace

std::unique_ptr<Source> make_query_source(std::unique_ptr<PgConnection> sql, const std::string& query,
                                          std::function<Event(const Result&)> to_event, Layout accepted_table) {
  return std::make_unique<QuerySource>(std::move(sql), query, std::move(to_event), std::move(accepted_table));
}

}  // namespace outbox
