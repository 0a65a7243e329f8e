#include "cdc/store/set_aside_table.h"

#include <fmt/core.h>

#include <array>
#include <nlohmann/json.hpp>

#include "cdc/catalog/transactions.h"
#include "cdc/store/set_aside.h"
#include "cdc/store/set_aside_reader.h"
#include "cdc/store/stored_row.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

/// One statement writes no more, since copying takes several times the size of the rows.
constexpr std::size_t kMostRowsAtOnce = 1000;
constexpr Bytes kMostBytesAtOnce = mebibytes(1);

/// Events on their way to the table, as one array for each column, so that any number take one statement.
struct AddedColumns {
  void add(const Addition& addition) {
    const auto& event = *addition.event;
    auto row = to_stored_row(event);
    if (!fields.empty()) fields.append("\n").append(row.fields);
    if (fields.empty()) fields = std::move(row.fields);
    auto next = [column = texts.begin()](std::optional<std::string> text) mutable {
      column++->push_back(std::move(text));
    };
    next(name_of(addition.placement.kind));
    next(log::printable(addition.message_id));
    next(log::printable(addition.reason));
    next(std::move(row.kinds));
    next(event.transaction ? std::optional{event.transaction->commit_lsn.str()} : std::nullopt);
    next(event.transaction ? std::optional{format_time(event.transaction->commit_time)} : std::nullopt);
    next(std::to_string(event.ordinal));
    next(event.from_table ? "t" : "f");
    next(addition.due_at ? std::optional{format_time(*addition.due_at)} : std::nullopt);
    next(std::to_string(addition.route));
    next(addition.key ? std::optional{std::to_string(as_bigint(*addition.key))} : std::nullopt);
    next(addition.placement.is_unwanted ? "t" : "f");
    next(std::to_string(stored_size_of(event.row).count));
  }

  std::string fields;  ///< One line for each event. In an array, they would be copied twice more.
  std::array<std::vector<std::optional<std::string>>, 13> texts;
};

class SetAsideWriter {
 public:
  SetAsideWriter(PgConnection& sql, const std::string& slot) : sql_(sql), slot_(slot) {}

  void lock() {
    if (!std::exchange(is_locked_, true)) sql_.query("SELECT outbox_relay.lock_lines($1)", {slot_});
  }

  /// Works out afresh who waits, among the entries that `lines` selects. That takes as long as the lines are.
  void line_up(const std::string& lines, const PgConnection::Parameters& parameters) {
    sql_.query(fmt::format(R"(
      UPDATE outbox_relay.set_aside SET waits = NOT waits WHERE entry = ANY (ARRAY(
        SELECT entry FROM (
          SELECT entry, waits,
                 bool_or(NOT unwanted) OVER (PARTITION BY ordering_key ORDER BY entry ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) IS TRUE
                 OR unwanted AND row_number() OVER (PARTITION BY ordering_key, route, unwanted ORDER BY entry) > 1 AS has_to
            FROM ({}) lines) ranked WHERE waits <> has_to)))",
                           lines),
               parameters);
  }

  void remove(std::span<const SetAsideRef> removals) {
    std::vector<std::int64_t> entries;
    for (const auto& removal : removals) entries.push_back(removal.entry);
    sql_.query("DELETE FROM outbox_relay.set_aside WHERE entry = ANY ($1)", {array_literal(entries)});
  }

  void note(std::span<const Drop> drops) {
    auto events = nlohmann::json::array();
    for (const auto& [id, reason, transaction, ordinal] : drops) {
      events.push_back({{"message_id", log::printable(id)}, {"reason", reason}, {"ordinal", ordinal}});
      if (!transaction) continue;
      events.back().update(
          {{"commit_lsn", transaction->commit_lsn.str()}, {"commit_time", format_time(transaction->commit_time)}});
    }
    sql_.query("SELECT outbox_relay.note_discards($1, true, $2)",
               {slot_, events.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)});
  }

  void revise(std::span<const Revision> revisions) {
    std::vector<std::int64_t> entries;
    std::vector<std::string> kinds;
    std::vector<std::string> reasons;
    std::vector<std::int64_t> flags;
    std::vector<std::int64_t> moved;
    std::vector<std::int64_t> keys;
    for (const auto& [was, placement, reason] : revisions) {
      entries.push_back(was.entry);
      kinds.push_back(name_of(placement.kind));
      reasons.push_back(log::printable(reason));
      flags.push_back(placement.is_unwanted ? 1 : 0);
      if (!was.key || placement == was.placement) continue;
      keys.push_back(as_bigint(*was.key));
      if (placement != Placement{SetAsideKind::parked}) moved.push_back(was.entry);  // an invalid one is alone in that
    }
    sql_.query(R"(
      UPDATE outbox_relay.set_aside e SET (kind, reason, unwanted) = (news.kind, news.reason, news.unwanted)
        FROM unnest($1::bigint[], $2::text[], $3::text[], $4::boolean[]) news (entry, kind, reason, unwanted)
       WHERE e.entry = news.entry)",
               {array_literal(entries), array_literal(kinds), array_literal(reasons), array_literal(flags)});
    if (!moved.empty()) move_routes_along(moved);
    if (!keys.empty()) line_up(lines_of_keys_sql(), {slot_, array_literal(keys)});
  }

  void add(std::span<const Addition> additions) {
    while (!additions.empty()) {
      AddedColumns columns;
      std::size_t count = 0;
      while (count < std::min(additions.size(), kMostRowsAtOnce) && columns.fields.size() < kMostBytesAtOnce.count)
        columns.add(additions[count++]);
      insert(std::move(columns));
      additions = additions.subspan(count);
    }
  }

  /// A new entry number puts each at the end of its line.
  void release(SetAsideAnswer& answer) {
    answer.until_next_due = until_next_due();
    if (answer.until_next_due.value_or(1ms) > 0ms) return;
    lock();
    const auto released =
        sql_.query(fmt::format(R"(
      WITH due AS (
        DELETE FROM outbox_relay.set_aside WHERE entry = ANY (ARRAY(
          SELECT entry FROM (SELECT entry, sum(bytes) OVER (ORDER BY due_at, entry) - bytes AS before FROM outbox_relay.set_aside
                              WHERE kind = 'scheduled' AND slot = $1 AND due_at <= statement_timestamp()
                              ORDER BY due_at, entry LIMIT {1}) oldest WHERE before < {2}))
        RETURNING *)
      INSERT INTO outbox_relay.set_aside (kind, reason, {0})
      SELECT 'deferred', 'it has become due', {0} FROM due ORDER BY due_at, entry RETURNING {3}, waits)",
                               "slot, message_id, fields, kinds, commit_lsn, commit_time, ordinal, "
                               "from_table, due_at, route, ordering_key, unwanted, bytes, fingerprint",
                               kMostRowsAtOnce, kMostBytesAtOnce.count, kRefColumns),
                   {slot_});
    answer.released = released.size();
    for (int row = 0; row < released.size(); ++row) {
      if (!released.flag("waits", row)) answer.heads.push_back(ref_in(released, row));
    }
    answer.until_next_due = until_next_due();
  }

 private:
  static std::string lines_of_keys_sql() {
    const auto part = [](std::string_view which) {
      return fmt::format(
          "SELECT entry, waits, unwanted, ordering_key, route FROM outbox_relay.set_aside "
          "WHERE {} AND ordering_key = ANY ($2::bigint[]) AND slot = $1",
          which);
    };
    return part("waits") + " UNION ALL " + part("NOT waits");
  }

  /// What a retry has shown of a route goes for the deferred entries of its key that wait with that route.
  void move_routes_along(std::span<const std::int64_t> entries) {
    const auto given = sql_.query("SELECT DISTINCT kind, unwanted FROM outbox_relay.set_aside WHERE entry = ANY ($1)",
                                  {array_literal(entries)});
    for (int row = 0; row < given.size(); ++row) {
      sql_.query(R"(
        UPDATE outbox_relay.set_aside SET kind = $2, unwanted = $3 WHERE entry = ANY (ARRAY(
          SELECT later.entry FROM outbox_relay.set_aside e, LATERAL (
            SELECT entry FROM outbox_relay.set_aside
             WHERE waits AND (ordering_key, entry) > (e.ordering_key, e.entry) AND ordering_key <= e.ordering_key
               AND slot = e.slot AND route = e.route AND kind = 'deferred' OFFSET 0) later
           WHERE e.entry = ANY ($1) AND e.kind = $2 AND e.unwanted::integer = $3::boolean::integer)))",
                 {array_literal(entries), given.text("kind", row), given.text("unwanted", row)});
    }
  }

  // A request goes in the same commit, so `parked add` returns only when the entry is there.
  void insert(AddedColumns columns) {
    PgConnection::Parameters parameters{slot_};
    parameters.push_back(std::move(columns.fields));
    for (const auto& column : columns.texts) parameters.push_back(array_literal(column));
    sql_.query(fmt::format(R"(
      WITH answered AS (DELETE FROM outbox_relay.park_requests WHERE slot = $1 AND message_id = ANY ($4::text[]) AND 'parked' = ANY ($3::text[]))
      INSERT INTO outbox_relay.set_aside (slot, fields, {0}, fingerprint)
      SELECT $1, fields::jsonb, {0}, sha256(convert_to(concat_ws(' ', $1, message_id, fields), getdatabaseencoding()))
        FROM unnest(string_to_array($2, E'\n'), $3::text[], $4::text[], $5::text[], $6::jsonb[], $7::text[], $8::timestamptz[], $9::bigint[],
                    $10::boolean[], $11::timestamptz[], $12::bigint[], $13::bigint[], $14::boolean[], $15::bigint[]) given (fields, {0}))",
                           "kind, message_id, reason, kinds, commit_lsn, commit_time, ordinal, from_table, due_at, "
                           "route, ordering_key, unwanted, bytes"),
               parameters);
  }

  /// An hour at most, whatever an operator has made of the time.
  std::optional<Duration> until_next_due() {
    const auto next = sql_.query(R"(
      SELECT ceil(1000 * extract(epoch FROM greatest(least(due_at, statement_timestamp() + interval '1 hour'), statement_timestamp())
                                            - statement_timestamp()))::bigint AS milliseconds
        FROM outbox_relay.set_aside WHERE kind = 'scheduled' AND slot = $1 ORDER BY due_at LIMIT 1)",
                                 {slot_});
    return next.empty() ? std::nullopt : std::optional{Duration{next.number("milliseconds")}};
  }

  PgConnection& sql_;
  const std::string& slot_;
  bool is_locked_ = false;
};

SetAsideAnswer transact(PgConnection& sql, const std::string& slot, const SetAsideWork& work) {
  // Statistics from when the table was nearly empty must not lead to a scan of all of it.
  const auto allow_scans = [](std::string_view state) {
    return fmt::format(
        "SET LOCAL enable_seqscan = {0}; SET LOCAL enable_bitmapscan = {0}; SET LOCAL enable_mergejoin = {0}; "
        "SET LOCAL enable_hashjoin = {0}",
        state);
  };
  // Once the slot has moved on, an addition is the event's only copy.
  sql.begin_locking(fmt::format(
      "SET LOCAL outbox_relay.is_accounted_for = on; SET LOCAL synchronous_commit = {}; SET LOCAL lock_timeout = {}; "
      "{}",
      work.additions.empty() ? "local" : "on", lock_patience(sql).count(), allow_scans(work.reload ? "on" : "off")));
  SetAsideWriter writer{sql, slot};
  if (work.writes()) writer.lock();
  if (work.reload) {
    writer.line_up(
        "SELECT * FROM outbox_relay.set_aside WHERE slot = $1 AND ordering_key IS NOT NULL AND waits IS NOT NULL",
        {slot});
    sql.query(allow_scans("off"));
  }
  if (!work.removals.empty()) writer.remove(work.removals);
  if (!work.drops.empty()) writer.note(work.drops);
  if (!work.revisions.empty()) writer.revise(work.revisions);
  writer.add(work.additions);
  SetAsideAnswer answer;
  if (work.release) writer.release(answer);

  const SetAsideReader reader{sql, slot};
  if (!work.keys_to_ask_about.empty()) reader.add_heads(work.keys_to_ask_about, answer);
  if (work.survey_from) answer.surveyed = reader.survey(*work.survey_from, work.survey_count);
  // The connection still has a copy of what it wrote, so a large row is not read beside another.
  const bool wrote_a_large_row = std::ranges::any_of(
      work.additions, [](const Addition& each) { return stored_size_of(each.event->row) > kMostBytesAtOnce; });
  if (!work.fetches.empty()) reader.fetch(work.fetches, wrote_a_large_row ? Bytes{} : work.fetch_limit, answer);
  sql.query("COMMIT");
  return answer;
}

void naming_the_lock(PgConnection& sql, const std::function<void()>& transaction) try {
  transaction();
} catch (const Error& error) {
  if (error.sqlstate() != "55P03") throw;  // lock_not_available
  sql.query("ROLLBACK");
  throw Error{Fault::temporary, "an open transaction has changed or locked the events that are set aside",
              advise_on_lock(sql, "'outbox_relay.set_aside_events'::regclass")};
}

}  // namespace

void discard_entries(PgConnection& sql, const std::string& slot, std::span<const SetAsideRef> entries) {
  naming_the_lock(sql, [&] {
    sql.begin_locking(
        fmt::format("SET LOCAL lock_timeout = {}; SET LOCAL enable_seqscan = off", lock_patience(sql).count()));
    SetAsideWriter writer{sql, slot};
    writer.lock();
    writer.remove(entries);
    sql.query("COMMIT");
  });
}

SetAsideAnswer perform(PgConnection& sql, const std::string& slot, const SetAsideWork& work) {
  SetAsideAnswer answer;
  naming_the_lock(sql, [&] { answer = transact(sql, slot, work); });
  // These read the whole table, so they hold no lock meanwhile.
  const SetAsideReader reader{sql, slot};
  if (work.census) answer.census = read_census(sql, slot);
  if (work.reload) {
    answer.keys = reader.index_keys();
  } else if (answer.census && work.last_parked_entry && answer.census->last_parked_entry > *work.last_parked_entry) {
    reader.add_parked_heads(*work.last_parked_entry, answer);
  }
  return answer;
}

}  // namespace outbox
