#include "cdc/store/deferred_table.h"

#include <fmt/core.h>

#include <map>

#include "cdc/store/set_aside.h"
#include "cdc/store/set_aside_columns.h"

namespace outbox {
namespace {

std::int64_t as_bigint(std::uint64_t hash) { return static_cast<std::int64_t>(hash); }

std::vector<std::uint64_t> hashes_in(const Result& rows, const char* column) {
  std::vector<std::uint64_t> hashes;
  hashes.reserve(static_cast<std::size_t>(rows.size()));
  for (int row = 0; row < rows.size(); ++row) hashes.push_back(static_cast<std::uint64_t>(rows.number(column, row)));
  return hashes;
}

DeferredEvent deferred_event(const Result& rows, int row) {
  std::vector<std::size_t> references;  // a row of that size is never deferred
  return {set_aside_event(SetAsideKind::deferred, rows, row, references), static_cast<Route>(rows.number("route", row)),
          static_cast<OrderingKey>(rows.number("ordering_key", row))};
}

/// An SQL condition: the slot $1 has an entry with that key. It looks from the end that is not being deleted.
std::string has_key_sql(std::string_view key) {
  return fmt::format(
      "(SELECT true FROM outbox_relay.deferred d WHERE d.ordering_key = {} AND d.slot = $1 "
      "ORDER BY d.ordering_key DESC, d.entry DESC LIMIT 1) IS NOT NULL",
      key);
}

}  // namespace

DeferredAnswer DeferredTable::perform(std::span<const std::int64_t> entries, const DeferredWork& work) {
  // The lock keeps an operator from removing an entry just as another is told to wait for it.
  sql_.begin_locking(
      fmt::format("SET LOCAL synchronous_commit = {}; "
                  "SELECT pg_advisory_xact_lock(hashtext('outbox_relay deferred'), hashtext({}))",
                  work.additions.empty() ? "local" : "on", quote_text(slot_)));
  if (work.reload) arrange(work.in_key_order);
  if (work.census) take_census();
  // Those two read the whole table. For the rest, statistics from when it was nearly empty must not lead to that.
  sql_.query(
      "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_mergejoin = off; SET LOCAL "
      "enable_hashjoin = off");
  if (!entries.empty() && work.in_key_order) promote_successors(entries);
  if (!entries.empty()) remove(entries);
  in_small_stretches(std::span{work.additions},
                     [&](std::span<const Deferral> stretch) { add(stretch, work.in_key_order); });
  if (!work.keys_to_ask_about.empty()) find_free_keys(work.keys_to_ask_about);
  if (work.survey_from) survey(*work.survey_from, work.survey_count);
  if (!work.fetches.empty()) fetch(work.fetches, work.fetch_limit);
  if (work.in_key_order && !answer_.fetched.empty()) fetch_followers(work.fetches, work.fetch_limit);
  sql_.query("COMMIT");

  if (auto& census = answer_.census)
    *census = {census->events + answer_.change.events, census->bytes + answer_.change.bytes};
  if (work.reload && work.in_key_order) load_keys();
  return std::exchange(answer_, {});
}

void DeferredTable::promote_successors(std::span<const std::int64_t> entries) {
  const auto rows = sql_.query(R"(
    UPDATE outbox_relay.deferred SET waits = false WHERE waits AND entry = ANY (ARRAY(
      SELECT (SELECT next.entry FROM outbox_relay.deferred next
               WHERE (next.ordering_key, next.entry) > (gone.ordering_key, gone.entry) AND next.ordering_key <= gone.ordering_key
                 AND next.slot = gone.slot AND next.entry <> ALL ($1) ORDER BY next.ordering_key, next.entry LIMIT 1)
        FROM outbox_relay.deferred gone WHERE gone.entry = ANY ($1::bigint[]) AND gone.waits::int = 0))
    RETURNING route, entry)",
                               {array_literal(entries)});
  for (int row = 0; row < rows.size(); ++row)
    answer_.promoted.push_back({static_cast<Route>(rows.number("route", row)), rows.number("entry", row)});
}

void DeferredTable::remove(std::span<const std::int64_t> entries) {
  const auto gone = sql_.query(
      "WITH gone AS (DELETE FROM outbox_relay.deferred WHERE entry = ANY ($1) RETURNING bytes) SELECT count(*), "
      "sum(bytes) FROM gone",
      {array_literal(entries)});
  answer_.change = {answer_.change.events - gone.number("count"), answer_.change.bytes - gone.number("sum")};
}

void DeferredTable::add(std::span<const Deferral> additions, bool in_key_order) {
  SetAsideColumns columns;
  std::vector<std::int64_t> routes;
  std::vector<std::int64_t> keys;
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> fingerprints;
  std::vector<std::int64_t> refused_keys;
  for (const auto& addition : additions) {
    if (in_key_order && addition.was_refused) refused_keys.push_back(as_bigint(addition.key));
    columns.add(addition.event, addition.message_id, addition.reason);
    routes.push_back(as_bigint(addition.route));
    keys.push_back(as_bigint(addition.key));
    sizes.push_back(as_bigint(size_of(addition.event.row).count));
    fingerprints.push_back(as_bigint(stable_hash(columns.fields.back(), stable_hash(slot_ + columns.times.back()))));
  }
  auto parameters = columns.parameters(slot_);
  for (const auto* column : {&routes, &keys, &sizes, &fingerprints, &refused_keys})
    parameters.push_back(array_literal(*column));
  const auto waits =
      "row_number() OVER (PARTITION BY ordering_key ORDER BY place) > 1 OR " + has_key_sql("given.ordering_key");
  const auto added = sql_.query(
      fmt::format(R"(
    WITH added AS (
      INSERT INTO outbox_relay.deferred (slot, {1}, route, ordering_key, bytes, fingerprint, waits)
      SELECT $1, message_id, reason, fields, kinds, commit_lsn, commit_time::timestamptz, ordinal, from_table,
             route, ordering_key, bytes, fingerprint, {2}
        FROM unnest({0}, $10::bigint[], $11::bigint[], $12::bigint[], $13::bigint[])
             WITH ORDINALITY given ({1}, route, ordering_key, bytes, fingerprint, place)
       ORDER BY place
          ON CONFLICT DO NOTHING RETURNING bytes, route, entry, ordering_key, waits)
    SELECT count, sum, route, entry FROM (SELECT count(*), sum(bytes) FROM added) totals
      LEFT JOIN added ON {3} AND NOT waits AND ordering_key <> ALL ($14::bigint[]))",
                  SetAsideColumns::kArrays, SetAsideColumns::kNames, in_key_order ? waits : "false", in_key_order),
      parameters);
  answer_.change = {answer_.change.events + added.number("count"), answer_.change.bytes + added.number("sum")};
  for (int row = 0; row < added.size() && !added.text("entry", row).empty(); ++row)
    answer_.promoted.push_back({static_cast<Route>(added.number("route", row)), added.number("entry", row)});
}

void DeferredTable::find_free_keys(std::span<const OrderingKey> keys) {
  const std::vector<std::int64_t> numbers{keys.begin(), keys.end()};
  answer_.free_keys = hashes_in(sql_.query("SELECT key FROM unnest($2::bigint[]) key WHERE NOT " + has_key_sql("key"),
                                           {slot_, array_literal(numbers)}),
                                "key");
}

// --strict-order may have been turned on or off since the entries were made, or one may have been deleted by hand.
void DeferredTable::arrange(bool in_key_order) {
  sql_.query(in_key_order ? R"(
    UPDATE outbox_relay.deferred SET waits = NOT waits WHERE entry = ANY (ARRAY(
      SELECT entry FROM (SELECT entry, waits, row_number() OVER (PARTITION BY ordering_key ORDER BY entry) > 1 AS has_to
                           FROM outbox_relay.deferred WHERE slot = $1) ranked WHERE waits <> has_to)))"
                          : "UPDATE outbox_relay.deferred SET waits = false WHERE slot = $1 AND waits",
             {slot_});
}

void DeferredTable::take_census() {
  const auto census = sql_.query(
      "SELECT count(*), sum(bytes), bool_and(waits) AS all_wait FROM outbox_relay.deferred WHERE slot = $1", {slot_});
  answer_.census = {census.number("count"), census.number("sum")};
  if (census.flag("all_wait")) arrange(true);  // for one that was deleted by hand
}

// One step through the index for each route, however many entries it has.
void DeferredTable::survey(Route from, std::size_t count) {
  const auto next = [](std::string_view route) {
    return fmt::format(
        "(SELECT d.route FROM outbox_relay.deferred d WHERE d.slot = $1 AND NOT d.waits AND d.route >= {} ORDER BY "
        "d.route LIMIT 1)",
        route);
  };
  answer_.surveyed = hashes_in(
      sql_.query(
          fmt::format(
              "WITH RECURSIVE found (route) AS (SELECT {} UNION ALL SELECT {} FROM found WHERE route IS NOT NULL)"
              " SELECT route FROM found WHERE route IS NOT NULL LIMIT $3",
              next("$2"), next("found.route + 1")),
          {slot_, std::to_string(from), std::to_string(count)}),
      "route");
  const auto oldest =
      sql_.query("SELECT deferred_at FROM outbox_relay.deferred WHERE slot = $1 ORDER BY entry LIMIT 1", {slot_});
  if (!oldest.empty()) answer_.oldest = parse_time(oldest.text("deferred_at")).value_or(ParsedTime{}).time;
}

// A row without its fields only shows that its route has more.
void DeferredTable::fetch(std::span<const DeferredWork::Fetch> fetches, Bytes limit) {
  std::vector<std::int64_t> routes;
  std::vector<std::int64_t> starts;
  std::vector<std::int64_t> counts;
  for (const auto& wanted : fetches) {
    routes.push_back(as_bigint(wanted.route));
    starts.push_back(wanted.after_entry);
    counts.push_back(as_bigint(wanted.count));
  }
  const auto rows = sql_.query(
      R"(
    SELECT route, ordering_key, entry, commit_lsn, commit_time, ordinal, from_table, kinds,
           CASE WHEN is_wanted AND sum(bytes * is_wanted::int) OVER (ROWS UNBOUNDED PRECEDING) - bytes < $5 THEN fields END AS fields
      FROM unnest($2::bigint[], $3::bigint[], $4::bigint[]) wanted (its_route, after_entry, count),
           LATERAL (SELECT *, row_number() OVER () <= count AS is_wanted FROM (
                      SELECT * FROM outbox_relay.deferred
                       WHERE slot = $1 AND NOT waits AND (route, entry) > (its_route, after_entry) AND route <= its_route
                       ORDER BY route, entry LIMIT count + 1) oldest) numbered)",
      {slot_, array_literal(routes), array_literal(starts), array_literal(counts), std::to_string(limit.count)});
  for (int row = 0; row < rows.size(); ++row) {
    const auto route = static_cast<Route>(rows.number("route", row));
    if (rows.text("fields", row).empty()) {
      answer_.unfinished.push_back(route);
      continue;
    }
    answer_.fetched.push_back(deferred_event(rows, row));
  }
}

void DeferredTable::fetch_followers(std::span<const DeferredWork::Fetch> fetches, Bytes limit) {
  std::map<Route, std::size_t> heads;
  auto room = as_bigint(limit.count);
  for (const auto& head : answer_.fetched) {
    ++heads[head.route];
    room -= as_bigint(size_of(head.event.row).count);
  }
  std::map<Route, std::size_t> depths;
  for (const auto& wanted : fetches)
    depths[wanted.route] = wanted.count / std::max<std::size_t>(heads[wanted.route], 1);
  std::vector<std::int64_t> keys;
  std::vector<std::int64_t> starts;
  std::vector<std::int64_t> counts;
  for (const auto& head : answer_.fetched) {
    if (depths[head.route] < 2) continue;
    keys.push_back(as_bigint(head.key));
    starts.push_back(head.event.set_aside->entry);
    counts.push_back(as_bigint(depths[head.route] - 1));
  }
  if (keys.empty() || room <= 0) return;
  const auto rows = sql_.query(
      R"(
    SELECT route, ordering_key, entry, commit_lsn, commit_time, ordinal, from_table, kinds, fields FROM (
      SELECT next.*, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) AS bytes_so_far
        FROM unnest($2::bigint[], $3::bigint[], $4::bigint[]) head (key, after_entry, count),
             LATERAL (SELECT * FROM outbox_relay.deferred
                       WHERE slot = $1 AND (ordering_key, entry) > (key, after_entry) AND ordering_key <= key
                       ORDER BY ordering_key, entry LIMIT count) next) summed
     WHERE bytes_so_far <= $5)",
      {slot_, array_literal(keys), array_literal(starts), array_literal(counts), std::to_string(room)});
  for (int row = 0; row < rows.size(); ++row) answer_.followers.push_back(deferred_event(rows, row));
}

InTurn DeferredTable::in_turn(std::span<const std::int64_t> entries) {
  InTurn found;
  sql_.for_each_row(fmt::format(R"(
    SELECT entry, waits FROM (
      SELECT entry, waits, chosen, bool_and(chosen) OVER (PARTITION BY ordering_key ORDER BY entry) AS all_chosen
        FROM (SELECT entry, waits, ordering_key, entry = ANY ({}::bigint[]) AS chosen
                FROM outbox_relay.deferred WHERE slot = {}) marked) ranked
     WHERE chosen AND (all_chosen OR NOT waits))",
                                quote_text(array_literal(entries)), quote_text(slot_)),
                    [&](const Result& row) {
                      found.entries.push_back(row.number("entry"));
                      found.needs_key_order = found.needs_key_order || row.flag("waits");
                    });
  return found;
}

void DeferredTable::load_keys() {
  auto& keys = answer_.keys.emplace();
  // Each key has exactly one entry that does not wait.
  sql_.for_each_row("SELECT ordering_key FROM outbox_relay.deferred WHERE NOT waits AND slot = " + quote_text(slot_),
                    [&](const Result& row) { keys.insert(static_cast<OrderingKey>(row.number("ordering_key"))); });
}

}  // namespace outbox
