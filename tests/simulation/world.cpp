#include "tests/simulation/world.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/partition_hash.h"

namespace outbox::simulation {
namespace {

// Half way through, a migration reorders the columns, renames one and adds one.
const Column kDueColumn{"available_at", ColumnKind::timestamp};
const auto kOldTable = std::make_shared<const Layout>(
    Layout{{"id"}, {"aggregate_id"}, {"event_type"}, {"payload"}, {"headers"}, {"topic"}, kDueColumn});
const auto kNewTable = std::make_shared<const Layout>(
    Layout{{"payload"}, {"region"}, {"message_type"}, {"aggregate_id"}, {"headers"}, {"id"}, {"topic"}, kDueColumn});
constexpr std::size_t kEventsInOldTable = 25;

}  // namespace

void require(bool condition, const char* promise, int event) {
  if (!condition) throw Violation{promise + (event < 0 ? "" : " (event " + std::to_string(event) + ")")};
}

bool is_among(const Position::Events& settled, const Event& event) {
  return event.transaction->commit_lsn == settled.commit_lsn && event.transaction->commit_time == settled.commit_time &&
         event.ordinal < settled.events;
}

World::World(std::uint32_t seed, Coverage& totals, Target target)
    : random(seed),
      coverage(totals),
      has_stream(target == Target::stream),
      partitions(has_stream && seed % 4 >= 2 ? 3 : 1),
      has_endpoint(target == Target::endpoint),
      has_keys(!has_stream && !chance(8)),
      clean_table(chance(2)),
      table(kOldTable),
      keys_(1 + static_cast<unsigned>(random() % 5)),
      route_column_(std::array{"", "id", "aggregate_id", "topic", "topic"}.at(random() % 5)) {
  config.limits.events = 1 + random() % 24;
  config.strict_order = chance(2);
  config.window = {.jitter_seed = seed};
  config.grace_period = chance(4) ? 200ms : 10s;
  config.on_retired = [this](const Event& event) { note_settled(event); };
  config.park_command = "parked add";
  config.retries = true;
  config.clock = [this] { return wall_clock(); };
  // Half of the worlds have the defaults, and the others any mixture.
  const bool is_mixed = chance(2);
  config.on_invalid = is_mixed && chance(2) ? Policy::hold : Policy::park;
  if (!has_stream) {
    config.on_unroutable = is_mixed ? static_cast<Policy>(random() % 4) : Policy::defer;
    config.on_nack = is_mixed && chance(2) ? Policy::hold : Policy::defer;
    config.not_yet_due = NotYetDue::schedule;
  }
  if (chance(5)) config.set_aside_limits.events = 3;
  mapping.is_for_log = has_stream;
  mapping.is_for_broker = !has_endpoint;
  mapping.templates.routing_key.emplace(route_column_.empty() ? "all" : "{" + route_column_ + "}", "--routing-key");
  if (!has_keys && !has_stream) mapping.templates.ordering_key.emplace("", "--ordering-key");
  if (chance(8)) exchange_declared_at = within(6s);
  within(1s, [this] { write_transaction(); });
  within(1s, [this] { strike(); });
}

Instant World::within(Duration longest, std::function<void()> action) {
  const auto delay = std::chrono::microseconds{1 + random() % static_cast<std::uint64_t>(longest / 1us)};
  return agenda.emplace(now + delay, std::move(action))->first;
}

void World::run_next_event() {
  auto event = agenda.extract(agenda.begin());
  now = std::max(now, event.key());
  event.mapped()();
}

// Every commit record has the same size, so after a restore the same LSNs come again.
void World::write_transaction() {
  const Transaction transaction{wal.back().end, wall_clock()};
  wal.push_back({Lsn{transaction.commit_lsn.offset() + 40}});
  if (now >= heals_at) return;  // the last commit has no events, so only a keepalive lets the slot reach the end
  for (auto events = chance(4) ? 0 : 1 + random() % 4; events > 0; --events) append_event(transaction);
  if (!wal.back().events.empty() && undone_and_stored_.erase(transaction.commit_lsn) > 0) count("reused LSN");
  if (chance(8)) back_up();
  within(chance(3) ? 2s : 20ms, [this] { write_transaction(); });
}

void World::append_event(const Transaction& transaction) {
  if (facts.size() == kEventsInOldTable) table = kNewTable;
  Fact fact{.key = static_cast<int>(random() % keys_),
            .committed_at = now,
            .invalid = chance(50),
            .poison = !has_stream && chance(has_endpoint ? 20 : 50)};
  if (!has_stream && chance(40)) fact.due_at = transaction.commit_time + 6s;
  const auto id = std::to_string(facts.size());
  const auto key = std::to_string(fact.key);
  const auto type = "type " + id;
  const auto topic = std::to_string(random() % 4);
  const auto headers = fact.invalid ? std::optional<std::string>{"not JSON"} : std::nullopt;
  const auto due = fact.due_at ? std::optional{format_time(*fact.due_at)} : std::nullopt;
  auto row = table == kOldTable ? Row{table, {id, key, type, "body " + id, headers, topic, due}}
                                : Row{table, {"body " + id, "eu", type, key, headers, id, topic, due}};
  fact.route = text_of(row, find_column(*table, route_column_)).value_or("all");
  fact.event = {std::move(row), transaction, wal.back().events.size()};
  wal.back().events.push_back(static_cast<int>(facts.size()));
  facts.push_back(std::move(fact));
}

// Faults do not wait for each other, so they overlap.
void World::strike() {
  if (now >= heals_at) return;
  switch (random() % 11) {
    case 0: break_stream(Stream::Health::cut); break;
    case 1: break_stream(Stream::Health::half_open); break;
    case 2: restart_database(); break;
    case 3: restore(); break;
    case 4: rival_until = within(3s); break;
    case 5: alarm_until = within(2s); break;
    case 8: queues.at(random() % queues.size()).full_until = within(3s); break;
    case 9:
    case 10: queues.at(random() % queues.size()).unbound_until = within(6s); break;
    case 6: broker_back_at = within(2s); [[fallthrough]];
    default: ++broker_restarts;
  }
  within(3s, [this] { strike(); });
}

void World::break_stream(Stream::Health health) {
  forbid_repeats(1s);
  if (const auto stream = std::exchange(holder, {}).lock()) stream->health = health;
}

void World::restart_database() {
  break_stream(Stream::Health::server_down);
  if (std::exchange(slot, saved_slot_) > saved_slot_) count("slot went back");
  database_back_at = within(1s);
  origin.server_starts.insert(origin.server_starts.begin(), wall_clock());
  if (origin.server_starts.size() > 4) origin.server_starts.pop_back();
}

void World::back_up() { backup_ = {wal.size(), saved_slot_, recorded, set_aside, last_entry, origin}; }

// A disk snapshot brings back the slot and the events that are set aside as they were, with the WAL up to then.
void World::restore() {
  ++restores;
  for (; wal.size() > backup_.commits; wal.pop_back()) {
    for (const int number : wal.back().events) {
      auto& fact = facts[static_cast<std::size_t>(number)];
      fact.undone = true;
      if (fact.stored) undone_and_stored_.insert(fact.event.transaction->commit_lsn);
    }
  }
  if (last_entry > backup_.last_entry) count("setting aside undone");
  set_aside = backup_.set_aside;
  last_entry = backup_.last_entry;  // so entries are reused
  origin = backup_.origin;
  if (has_stream && chance(2)) origin.ancestors[origin.timeline++] = wal.back().end;  // as a failover does
  saved_slot_ = backup_.slot;
  recorded = backup_.recorded;
  restart_database();
  for (auto& fact : facts) {  // their record is undone
    fact.settled_at.reset();
    fact.must_not_repeat = false;
  }
}

void World::move_slot(Lsn position) {
  if (position <= slot) return;
  require(position <= recorded.lsn, "the slot moved before the record");
  require_settled({position});
  slot = position;
  if (chance(5)) saved_slot_ = slot;
}

void World::record(const Position& position) {
  require(position.lsn >= slot, "the record fell behind the slot, which would be a false gap");
  require_settled(position);
  if (position.is_inside_transaction() && position != recorded) count("recorded inside a transaction");
  recorded = position;
}

// What settles while the stream is broken, or the writes fail, has a record that could not be written.
void World::note_settled(const Event& event) {
  const auto stream = holder.lock();
  const auto found = std::ranges::find_if(facts, [&](const Fact& fact) {
    return fact.event.transaction == event.transaction && fact.event.ordinal == event.ordinal;
  });
  if (stream && stream->health == Stream::Health::good && !found->was_set_aside) found->settled_at = now;
}

void World::forbid_repeats(Duration settled_for) {
  for (auto& fact : facts) {
    if (fact.settled_at && std::max(*fact.settled_at, unwritable_until) + settled_for <= now)
      fact.must_not_repeat = true;
    if (!fact.must_not_repeat) fact.settled_at.reset();
  }
}

void World::note_end(bool clean) {
  forbid_repeats(1s);
  if (!clean) return;
  count("clean stop");
  // One that was set aside may still be in both the stream and the table, as an earlier fault left it.
  for (auto& fact : facts)
    fact.must_not_repeat = fact.must_not_repeat || (fact.sent && fact.stored && !fact.undone && !fact.was_set_aside);
}

bool World::is_set_aside(int number) const {
  return std::ranges::any_of(set_aside, [&](const auto& row) { return row.second.number == number; });
}

bool World::is_done_with(const Fact& fact) const {
  const bool dropped = fact.returned && config.on_unroutable == Policy::drop;
  return (fact.confirmed && (fact.cleaned || !clean_table)) || dropped || fact.discarded;
}

void World::require_settled(const Position& position) const {
  for (int number = 0; const auto& fact : facts) {
    const bool passed =
        !fact.undone && (fact.event.transaction->commit_lsn < position.lsn || is_among(position.latest, fact.event));
    require(!passed || is_done_with(fact) || is_set_aside(number), "the position passed an unsettled event", number);
    ++number;
  }
}

void World::store(int number, bool checks_repeats) {
  auto& fact = facts[static_cast<std::size_t>(number)];
  if (has_stream) {
    require(!fact.stored || fact.overtook, "an event was stored twice", number);
  } else if (checks_repeats) {
    require(!fact.must_not_repeat, "an event came again that had been settled for a second, or before a clean stop",
            number);
  }
  if (std::exchange(fact.stored, true)) return count("duplicate");
  require(!fact.due_at || *fact.due_at <= wall_clock(), "an event went before its time", number);
  if (!fact.undone) require_order(number);
}

// The promise's own words: unless it was discarded, or no queue wants it. That has to have been so after the later
// event was committed, unless it is left to the operator to try again. One that is not due holds up nothing.
bool World::may_pass_its_key(const Fact& fact, const Fact& earlier) const {
  if (earlier.discarded || earlier.due_at || (earlier.returned && config.on_unroutable == Policy::drop)) return true;
  if (earlier.route == fact.route) return false;
  const auto returned = returned_at.find(earlier.route);
  if (returned == returned_at.end()) return false;
  return returned->second >= fact.committed_at || config.on_unroutable == Policy::park ||
         parked_routes.contains(earlier.route);
}

void World::require_order(int number) {
  auto& fact = facts[static_cast<std::size_t>(number)];
  const auto partition_of = [&](const Fact& each) { return partition_hash(std::to_string(each.key)) % partitions; };
  std::set<int> troubled_keys;
  for (const auto& earlier : std::span{facts}.first(static_cast<std::size_t>(number))) {
    require(!has_stream || !earlier.invalid || earlier.was_parked || earlier.undone,
            "an event passed one that was not yet parked", number);
    if (partition_of(earlier) != partition_of(fact)) continue;
    fact.overtook = fact.overtook || (earlier.refused && !earlier.stored);
    const bool is_troubled =
        earlier.refused || earlier.was_set_aside || earlier.invalid || earlier.poison || earlier.due_at;
    if (is_troubled) troubled_keys.insert(earlier.key);
    if (earlier.stored || earlier.undone) continue;
    if (has_keys && earlier.key == fact.key) {
      require(may_pass_its_key(fact, earlier), "an event overtook one of its key", number);
      if (!earlier.discarded && !earlier.due_at) count("unwanted event passed");
    } else if (!is_troubled && !fact.was_set_aside && !(has_keys && troubled_keys.contains(earlier.key))) {
      // An endpoint's witnesses and concurrent requests keep only the order of each key.
      require(has_endpoint || (has_keys && !config.strict_order), "an event left commit order for no reason", number);
      count("another key passed");
    }
  }
}

}  // namespace outbox::simulation
