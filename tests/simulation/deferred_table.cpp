#include "tests/simulation/deferred_table.h"

#include <algorithm>

namespace outbox::simulation {
namespace {

using Rows = std::map<std::int64_t, DeferredRow>;

/// Those that wait for no other.
Rows eligible_rows(const World& world, bool in_key_order) {
  Rows rows;
  std::set<OrderingKey> seen;
  for (const auto& [entry, row] : world.deferred) {
    if (seen.insert(row.key).second || !in_key_order) rows.emplace(entry, row);
  }
  return rows;
}

Fact& fact_of(World& world, const DeferredRow& row) { return world.facts[static_cast<std::size_t>(row.number)]; }

Tally tally_of(World& world) {
  Tally tally;
  for (const auto& [entry, row] : world.deferred)
    tally = {tally.events + 1, tally.bytes + static_cast<std::int64_t>(size_of(fact_of(world, row).event.row).count)};
  return tally;
}

void remove_entries(World& world, const StoreBatch& batch) {
  for (const auto& receipt : batch.receipts) {
    const auto row = receipt.set_aside ? world.deferred.find(receipt.set_aside->entry) : world.deferred.end();
    if (row == world.deferred.end()) continue;
    const auto& fact = fact_of(world, row->second);
    const bool dropped = fact.returned && world.config.on_unroutable == Policy::drop;
    require((fact.confirmed && (fact.cleaned || !world.clean_table)) || fact.parked || dropped,
            "a deferred event was removed before it was settled", row->second.number);
    world.count("deferred event removed");
    world.deferred.erase(row);
  }
}

void add_entries(World& world, const DeferredWork& work, DeferredAnswer& answer) {
  for (const auto& addition : work.additions) {
    const int number = std::stoi(addition.message_id);
    auto& fact = world.fact(addition.message_id);
    if (fact.undone || world.is_deferred(number)) continue;
    if (!fact.refused) world.count("deferred behind its key");
    fact.was_deferred = true;
    world.deferred.emplace(++world.last_entry, DeferredRow{number, addition.route, addition.key});
    if (!addition.was_refused && eligible_rows(world, work.in_key_order).contains(world.last_entry))
      answer.promoted.push_back({addition.route, world.last_entry});
  }
}

// The operator moves what can never be delivered out of the way, behind the relay's back.
void park_hopeless_entries(World& world) {
  if (world.now < world.heals_at + 5s) return;
  std::erase_if(world.deferred, [&](const auto& row) {
    auto& fact = fact_of(world, row.second);
    if (fact.poison) fact.parked = fact.was_parked = true;
    return fact.poison;
  });
}

DeferredEvent read_back(World& world, std::int64_t entry) {
  const auto& row = world.deferred.at(entry);
  auto event = fact_of(world, row).event;
  event.set_aside = {SetAsideKind::deferred, entry};
  return {std::move(event), row.route, row.key};
}

void add_followers(World& world, std::int64_t head, DeferredAnswer& answer) {
  for (const auto& [entry, row] : world.deferred) {
    if (entry <= head || row.key != world.deferred.at(head).key) continue;
    if (world.chance(4)) return;
    world.count("follower fetched");
    answer.followers.push_back(read_back(world, entry));
  }
}

void answer_fetches(World& world, const DeferredWork& work, const Rows& rows, DeferredAnswer& answer) {
  for (const auto& fetch : work.fetches) {
    std::size_t found = 0;
    for (const auto& [entry, row] : rows) {
      if (row.route != fetch.route || entry <= fetch.after_entry) continue;
      if (++found > fetch.count) {
        answer.unfinished.push_back(row.route);
        break;
      }
      answer.fetched.push_back(read_back(world, entry));
      if (work.in_key_order) add_followers(world, entry, answer);
    }
  }
}

}  // namespace

DeferredAnswer perform_deferred_work(World& world, const StoreBatch& batch) {
  const auto& work = batch.deferred;
  park_hopeless_entries(world);
  const auto before = tally_of(world);
  const auto were_eligible = eligible_rows(world, work.in_key_order);
  DeferredAnswer answer;
  remove_entries(world, batch);
  for (const auto& [entry, row] : eligible_rows(world, work.in_key_order)) {
    if (!were_eligible.contains(entry)) answer.promoted.push_back({row.route, entry});
  }
  add_entries(world, work, answer);

  const auto after = tally_of(world);
  answer.change = {after.events - before.events, after.bytes - before.bytes};
  if (work.census) answer.census = after;
  const auto rows = eligible_rows(world, work.in_key_order);
  KeySet keys;
  std::set<Route> routes;
  for (const auto& [entry, row] : rows) {
    keys.insert(row.key);
    if (work.survey_from && row.route >= *work.survey_from) routes.insert(row.route);
  }
  answer.surveyed.assign(routes.begin(), routes.end());
  std::ranges::copy_if(work.keys_to_ask_about, std::back_inserter(answer.free_keys),
                       [&](OrderingKey key) { return !keys.contains(key); });
  if (work.reload && work.in_key_order) answer.keys = std::move(keys);
  answer_fetches(world, work, rows, answer);
  return answer;
}

}  // namespace outbox::simulation
