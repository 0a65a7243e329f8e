#include "cdc/source/backfill_source.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "cdc/record/catalog_version.h"
#include "cdc/setup/apply.h"
#include "cdc/slot/audit.h"
#include "cdc/slot/gaps.h"
#include "cdc/slot/history.h"
#include "cdc/source/query_source.h"
#include "cdc/source/slot_reader.h"
#include "cdc/source/table_rows.h"
#include "cdc/store/position_writer.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

std::size_t index_of(const Layout& layout, const std::string& name) {
  return static_cast<std::size_t>(std::ranges::find(layout, name, &Column::name) - layout.begin());
}

/// Begins the transaction in the snapshot of a temporary slot. It sees exactly the commits before the position given.
Lsn adopt_slot_snapshot(PgConnection& sql, const Slot& live) {
  PgConnection replication{sql.server(), PgConnection::Mode::replication};
  const auto slot =
      replication.query(fmt::format("CREATE_REPLICATION_SLOT outbox_relay_copy_{} TEMPORARY LOGICAL {} EXPORT_SNAPSHOT",
                                    replication.backend_pid(), name_of(plugin_of(live))));
  sql.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT " +
            quote_text(slot.text("snapshot_name")));
  return slot.lsn("consistent_point");
}

/// The condition has lines to itself, so that a comment at its end comments out nothing of ours.
std::string parenthesised(const std::string& condition) {
  return condition.find("--") == std::string::npos ? "(" + condition + ")" : "(" + condition + "\n)";
}

std::string select_rows(const MappedTable& table, const BackfillRequest& request, std::size_t order_column) {
  const auto& layout = table.columns.layout;
  // The rows of one transaction share a created_at. A serial id orders them; failing that, their place mostly does.
  const bool serial = layout[index_of(layout, table.mapped.id)].kind == ColumnKind::integer;
  // The count is for the progress bar. The sort reads every row before the first is sent anyway.
  return fmt::format("SELECT {}, pg_catalog.count(*) OVER () FROM {} WHERE {} ORDER BY {} NULLS FIRST, {}",
                     select_list(layout), table.table.name.sql(),
                     request.condition.empty() ? "true" : parenthesised(request.condition), order_column + 1,
                     serial ? quote_name(table.mapped.id) : "ctid");
}

}  // namespace

Backfill::Backfill(PostgresAddress address, const CaptureConfig& config, const StoreNeeds& store,
                   BackfillRequest request)
    : address_(std::move(address)), slot_(config.slot), request_(std::move(request)) {
  auto sql = std::make_unique<PgConnection>(address_);
  // A backfill needs no slot.
  if (const auto hint = point_to_other_slots(*sql, slot_, Fault::config)) log::warning("{}", hint->what());
  const auto tables = require_tables(*sql, config);
  if (config.tables.empty())
    throw Error{Fault::config, "backfill needs a table with an id column", "name it with --table"};
  require_some_table(config, tables);
  if (std::ranges::none_of(tables, &CapturedTable::is_read))
    throw Error{Fault::config, fmt::format("no table of slot {} that --table selects is there", slot_),
                "check --table, or add a new table with init first"};
  if (config.names_several()) {
    const auto unrelayed = find_unrelayed(*sql, Selection{*sql, config.tables}, slot_, tables);
    if (unrelayed.warning) log::warning("{}, and repeat this command for it", unrelayed.warning->what());
  }
  std::vector<EventQuery> queries;
  for (const auto& table : tables) {
    if (table.is_read()) queries.push_back(query_for(table, ++table_count_));
  }
  if (request_.take_over) ensure_record(*sql, config, require_slot(*sql, slot_));
  require_store(*sql, store, slot_, tables);
  const auto record = find_record(*sql, slot_);

  if (request_.take_over) {
    // From before the audit, so that a change after it calls for another.
    catalog_version_ = read_catalog_version(*sql, require_record(*sql, slot_));
    auto inspection = inspect_slot(*sql, config);
    capture_ = std::move(inspection.capture);
    snapshot_position_ = adopt_slot_snapshot(*sql, inspection.slot);
  } else {
    sql->query("BEGIN READ ONLY");
  }
  sql->query("SELECT " + sql->use_user_search_path_sql());  // for --where
  source_ = make_query_source(std::move(sql), std::move(queries), for_mapping(tables, record));
}

EventQuery Backfill::query_for(const CapturedTable& table, std::size_t place) {
  const auto name = table.table.name.str();
  if (table.mapped.id.empty()) {
    throw Error{
        Fault::config,
        fmt::format(
            "backfill needs a table with an id column, since a row has no commit LSN to make an id of, and {} has none",
            name),
        "name it with --column id=NAME"};
  }
  const auto layout = std::make_shared<const Layout>(table.columns.layout);
  order_by_ = request_.order_by;
  if (order_by_.empty()) order_by_ = table.mapped.created_at.empty() ? table.mapped.id : table.mapped.created_at;
  order_column_ = index_of(*layout, order_by_);
  if (order_column_ == layout->size()) {
    throw Error{Fault::config, fmt::format("--order-by: table {} has no column {}", name, cite(order_by_)),
                "give the name in its own letter case, without quotes"};
  }
  const auto to_event = [this, layout, place, number = table.streamed.number](const Result& result) {
    if (std::exchange(tables_begun_, place) != place)
      rows_counted_ += parse_integer<std::uint64_t>(*result.value(static_cast<int>(layout->size()))).value();
    return Event{row_in(result, layout, number)};
  };
  return {select_rows(table, request_, order_column_), to_event};
}

// One condition cannot say how far several tables have got.
void Backfill::passed(const Event& event) {
  if (table_count_ == 1) passed_value_ = text_of(event.row, order_column_);
}

std::string Backfill::remaining() const {
  // A take-over skips whatever it does not select, and a row that commits late can sort before the ones that passed.
  if (!passed_value_ || request_.take_over) return request_.condition;
  const auto onward = fmt::format("{} >= {}", quote_name(order_by_), quote_text(*passed_value_));
  return request_.condition.empty() ? onward : parenthesised(request_.condition) + " AND " + onward;
}

// A slot that is ahead of its record is a gap, so the record goes first. Only the slot's holder may write it.
void Backfill::record_take_over(PgConnection& sql) const {
  const auto slot = require_slot(sql, slot_);
  std::optional<SlotReader> holder{std::in_place,
                                   std::make_unique<PgConnection>(sql.server(), PgConnection::Mode::replication),
                                   slot_,
                                   capture_->plugin,
                                   decoder_config(sql, *capture_),
                                   StreamRange{.start = snapshot_position_}};
  const int sender = holder->sender_pid();
  PositionWriter writer{
      {sql.server(), capture_->record, sender, slot.failover, false, catalog_version_, [&](PgConnection& connection) {
         if (const auto cause = audit(connection, *capture_, slot_)) throw gap_error(*cause);
       }}};
  const auto deadline = Clock::now() + sql.timeout();
  for (auto written = writer.write({snapshot_position_}); written.reportable < snapshot_position_;
       written = writer.write({snapshot_position_})) {
    if (Clock::now() < deadline) continue;
    throw Error{Fault::temporary,
                fmt::format("the replica on slot {} does not have the new position yet", written.laggard),
                "the rows are sent and the position is recorded; start that replica, and then the relay"};
  }
  holder.reset();
  await_slot(sql, slot_, [&](const Slot& now) { return now.holder_pid != sender; }, Clock::now() + sql.timeout());
}

Lsn Backfill::advance_slot() {
  // Ends the snapshot.
  source_.reset();
  PgConnection sql{address_};
  sql.query("SELECT outbox_relay.note_unaccounted($1, $2)", {slot_, snapshot_position_.str()});
  record_take_over(sql);
  sql.query(
      // greatest(), because a slot cannot go back, and a relay may have moved it further meanwhile.
      "SELECT pg_replication_slot_advance(slot_name, greatest($2, confirmed_flush_lsn)) FROM pg_replication_slots "
      "WHERE slot_name = $1",
      {slot_, snapshot_position_.str()});
  return require_slot(sql, slot_).confirmed;
}

}  // namespace outbox
