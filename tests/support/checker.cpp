#include "tests/support/checker.h"

#include <algorithm>

#include "tests/support/amqp.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

constexpr unsigned kRollBackOneIn = 6;
// How long an empty queue is watched for more, and how long before an event is called lost.
constexpr Duration kLastLook = 100ms;
constexpr Duration kLastLookForLost = 3s;
// The ids of the two messages that mark a horizon in the queue.
constexpr const char* kHorizonOpens = "horizon opens";
constexpr const char* kHorizonBinds = "horizon binds";
// Goes before an id, to mark a discard.
const std::string kDiscard = "discard ";

// An event's id says which table it is for.
std::string insert_statement(const Event& event) {
  const auto colon = event.id.find(':');
  const std::string table = colon == std::string::npos ? "outbox" : event.id.substr(0, colon);
  const std::string values = "'" + event.id.substr(colon + 1) + "', '" + event.key + "', 'placed', '" + event.body +
                             "', " + (event.invalid ? kForbiddenHeader.at("headers") : "NULL");
  if (table == "billing.events")
    return R"(INSERT INTO billing.events ("Id", "AggregateId", "Type", "Content", metadata) VALUES ()" + values + ");";
  const bool is_default = table == "outbox";
  return "INSERT INTO " + table + " (id, aggregate_id, event_type, payload, headers" +
         (is_default ? ", aggregate_type" : "") + ") VALUES (" + values + (is_default ? ", 'order');" : ");");
}

}  // namespace

Checker::Checker(Sandbox& sandbox, CheckerOptions options)
    : amqp_url(sandbox.broker.url(sandbox.name)), sandbox_(sandbox), options_(std::move(options)) {
  if (options_.postgres_url.empty()) options_.postgres_url = sandbox.postgres.url(sandbox.name);
  start_writing();
}

void Checker::start_writing() {
  while (writers_.size() < options_.writers) {
    writers_.emplace_back([this, seed = options_.seed++](const std::stop_token& stop) { write(stop, seed); });
  }
}

void Checker::wait_for_commits(std::size_t events) const {
  const std::size_t target = committed_ + events;
  wait_until(std::to_string(events) + " more events are committed", [&] { return committed_ >= target; });
}

void Checker::witness_fault(const std::string& what, const std::function<bool()>& evidence) {
  wait_until(what, evidence);
  ++observations_.faults;
}

void Checker::draw_horizon(const std::function<void()>& let_settle) {
  mark_queue(kHorizonOpens);
  let_settle();
  mark_queue(kHorizonBinds);
  ++horizons_drawn_;
}

// A message has an exact place in the queue. The queue's depth would not do: a busy quorum queue reports an old one,
// which could place a horizon among the fair repeats of the fault before. The call returns once the queue has
// confirmed.
void Checker::mark_queue(const std::string& id) const {
  options_.recipient != nullptr ? options_.recipient->mark(id) : sandbox_.publish_empty(options_.queue, id);
}

void Checker::discard_invalid_events() {
  const Strings ids = sandbox_.sql("SELECT message_id FROM outbox_relay.parked WHERE reason LIKE 'it is invalid%'");
  if (ids.empty()) return;
  for (const std::string& id : ids) mark_queue(kDiscard + id);
  const Outcome outcome = sandbox_.command(Strings{"parked", "discard"} + ids);
  if (outcome.status != 0) throw std::runtime_error("parked discard failed: " + outcome.err);
  // One that is parked twice at once has to show in the verdict.
  for (const std::string& id : ids) {
    if (discarded_.insert(id).second || std::ranges::count(ids, id) > 1) observations_.parked.push_back(id);
  }
}

std::size_t Checker::collect() {
  Consumer consumer(amqp_url, options_.queue);
  const Messages messages = consumer.take(consumer.depth());
  for (const Message& message : messages) record(message);
  return messages.size();
}

Verdict Checker::finish() {
  stop_writing();
  sandbox_.wait_until_confirmed();
  wait_until("nothing is deferred", [&] {
    if (sandbox_.sql.holds("NOT EXISTS (SELECT FROM outbox_relay.deferred)")) return true;
    discard_invalid_events();
    return false;
  });
  return verdict();
}

Verdict Checker::verdict() {
  stop_writing();
  inspect_tables();
  if (options_.recipient == nullptr) {
    read_queue();
  } else {
    observations_.stored_once = options_.recipient->stores_once();
    for (const Message& message : options_.recipient->take_all()) record(message);
  }
  if (observations_.horizons.size() != horizons_drawn_)
    throw std::runtime_error("the checker's own messages were not kept");
  return judge(observations_, options_.order);
}

void Checker::read_queue() {
  Consumer consumer(amqp_url, options_.queue);
  for (const Message& message : consumer.take(consumer.depth())) record(message);
  // A busy quorum queue can understate its depth.
  const bool seems_complete = observations_.horizons.size() == horizons_drawn_ && judge(observations_).lost.empty();
  while (const auto message = consumer.next(seems_complete ? kLastLook : kLastLookForLost)) record(*message);
}

void Checker::inspect_tables() {
  for (const std::string& id : options_.invalid_one_in != 0 ? parked(sandbox_) : Strings{}) {
    if (!discarded_.contains(id)) observations_.parked.push_back(id);
  }
  if (options_.uncleaned.empty()) return;
  std::string query = "SELECT id::text FROM outbox WHERE " + options_.uncleaned;
  if (options_.several_tables) {
    const std::string tenant = "tenant_" + std::to_string(tenant_) + ".outbox";
    query += R"( UNION SELECT 'billing.events:' || "Id" FROM billing.events WHERE )" + options_.uncleaned +
             " UNION SELECT '" + tenant + ":' || id FROM " + tenant + " WHERE " + options_.uncleaned;
  }
  observations_.uncleaned = sandbox_.sql(query);
}

void Checker::write(const std::stop_token& stop, unsigned seed) {
  std::mt19937 random(seed);
  while (!stop.stop_requested()) {
    try {
      Sql sql(options_.postgres_url);
      while (!stop.stop_requested()) write_transaction(sql, random);
    } catch (const std::runtime_error&) {
      std::this_thread::sleep_for(50ms);  // the server is away
    }
  }
}

// Events that are never recorded cannot have been committed, and count as invented if they arrive.
void Checker::write_transaction(Sql& sql, std::mt19937& random) {
  Transaction transaction{Ending::kUnknown, std::vector<Event>(1 + random() % options_.most_events)};
  std::string inserts = "BEGIN; ";
  for (Event& event : transaction.events) {
    if (options_.large_transactions && random() % 2 == 0) {
      inserts += "SAVEPOINT s; " + insert_statement(make_event(random));
      inserts += "INSERT INTO bulk SELECT generate_series(1, " + std::to_string(random() % 1000) + "); ROLLBACK TO s; ";
    }
    inserts += insert_statement(event = make_event(random));
  }
  if (options_.large_transactions) inserts += "INSERT INTO bulk SELECT generate_series(1, 500); ";
  sql(inserts);
  std::this_thread::sleep_for(options_.pause);
  if (random() % kRollBackOneIn == 0) {
    transaction.ending = Ending::kRolledBack;
    record(transaction);
    sql("ROLLBACK");
    return;
  }
  sql("SELECT pg_advisory_xact_lock(hashtext('checker'))");
  const std::size_t position = record(transaction);
  sql("COMMIT");
  const std::scoped_lock lock(mutex_);
  observations_.transactions[position].ending = Ending::kCommitted;
  committed_ += transaction.events.size();
}

Event Checker::make_event(std::mt19937& random) {
  const std::string number = std::to_string(++last_event_);
  const std::string padding(options_.padding, static_cast<char>('a' + random() % 26));
  Event event{.id = "00000000-0000-4000-8000-" + std::string(12 - number.size(), '0') + number,
              .key = std::to_string(random() % options_.keys),
              .body = "[" + number + ", \"" + padding + "\"]",  // as jsonb prints it
              .invalid = options_.invalid_one_in != 0 && random() % options_.invalid_one_in == 0};
  const auto table = options_.several_tables ? random() % 3 : 0;
  // The row of a parked event has to stay, so it is never a tenant's. A key stays within one table.
  if (table == 0 || (table == 2 && event.invalid)) return event;
  event.id = next_id_elsewhere(table == 1);
  event.key =
      std::to_string(std::stoul(event.key) + options_.keys * (table == 1 ? 1 : 2 + std::stoul(event.id.substr(7))));
  return event;
}

// Both count from 1, so only the table tells their ids apart.
std::string Checker::next_id_elsewhere(bool in_billing) {
  return in_billing ? "billing.events:" + std::to_string(++last_of_billing_)
                    : "tenant_" + std::to_string(tenant_) + ".outbox:" + std::to_string(++last_of_tenants_);
}

std::size_t Checker::record(const Transaction& transaction) {
  const std::scoped_lock lock(mutex_);
  observations_.transactions.push_back(transaction);
  return observations_.transactions.size() - 1;
}

void Checker::record(const Message& message) {
  if (message.id() == kHorizonOpens) {
    settled_receipts_ = observations_.receipts.size();
  } else if (message.id() == kHorizonBinds) {
    observations_.horizons.push_back({settled_receipts_, observations_.receipts.size()});
  } else if (message.id().starts_with(kDiscard)) {
    observations_.receipts.push_back({.id = message.id().substr(kDiscard.size()), .discards = true});
  } else if (!ignored_.contains(message.id())) {
    // The data of a CloudEvent has been parsed and printed again, without the space that jsonb puts after a comma.
    std::string body = message.body;
    if (message.headers.contains("specversion")) body.insert(body.find(',') + 1, " ");
    const bool replayed = message.headers.contains("outbox_replay") || message.headers.contains("outboxreplay");
    observations_.receipts.push_back({message.id(), body, replayed});
  }
}

}  // namespace outbox::test
