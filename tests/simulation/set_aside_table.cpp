#include "tests/simulation/set_aside_table.h"

#include <algorithm>

namespace outbox::simulation {
namespace {

using enum SetAsideKind;

std::vector<SetAsideRef> heads_of(const World& world) {
  std::vector<SetAsideRef> heads;
  std::set<OrderingKey> blocked;
  std::set<std::pair<OrderingKey, Route>> unwanted;
  for (const auto& [entry, row] : world.set_aside) {
    const auto& ref = row.ref;
    if (ref.placement.kind == scheduled || (ref.key && blocked.contains(*ref.key))) continue;
    if (ref.key && !ref.placement.is_unwanted) blocked.insert(*ref.key);
    if (!ref.key || !ref.placement.is_unwanted || unwanted.emplace(*ref.key, ref.route).second) heads.push_back(ref);
  }
  return heads;
}

Fact& fact_of(World& world, const StoredRow& row) { return world.facts[static_cast<std::size_t>(row.number)]; }

void note_placement(World& world, const StoredRow& row) {
  auto& fact = fact_of(world, row);
  fact.was_set_aside = true;
  fact.was_parked = fact.was_parked || row.ref.placement.kind == parked;
  if (row.ref.placement == Placement{parked, true}) world.parked_routes.insert(fact.route);
}

// The operator acts behind the relay's back: now and then on any entry, and in the end on all that need a person.
void discard_some(World& world) {
  const bool clears_up = world.now > world.heals_at + 5s;
  std::erase_if(world.set_aside, [&](const auto& each) {
    auto& fact = fact_of(world, each.second);
    const bool needs_person = each.second.ref.placement.kind == parked || fact.poison || fact.invalid;
    if (!(needs_person && clears_up) && !world.mishap(needs_person ? 20 : 400)) return false;
    world.count("discard");
    return fact.discarded = true;
  });
}

void remove(World& world, const SetAsideRef& removal) {
  const auto row = world.set_aside.find(removal.entry);
  if (row == world.set_aside.end()) return;
  require(world.is_done_with(fact_of(world, row->second)), "an entry was removed before it was settled",
          row->second.number);
  world.count("deferred event removed");
  world.set_aside.erase(row);
}

void revise(World& world, const Revision& revision) {
  const auto& [was, placement, reason] = revision;
  const bool takes_route_along = was.key && placement != was.placement && placement != Placement{parked};
  for (auto& [entry, row] : world.set_aside) {
    const bool follows = takes_route_along && entry > was.entry && row.ref.key == was.key &&
                         row.ref.route == was.route && row.ref.placement.kind == deferred;
    if (entry != was.entry && !follows) continue;
    if (row.ref.placement.is_unwanted != placement.is_unwanted)
      world.count(placement.is_unwanted ? "found unwanted on retry" : "wanted but refused");
    row.ref.placement = placement;
    if (!follows) row.ref.reason_hash = stable_hash(reason);
    note_placement(world, row);
  }
}

SetAsideRef append(World& world, StoredRow row) {
  auto& ref = row.ref;
  const auto has_its_route = [&](const auto& each) {
    const auto& other = each.second.ref;
    return ref.key && other.key == ref.key && other.route == ref.route && other.placement.is_unwanted;
  };
  if (ref.placement.kind == deferred && std::ranges::any_of(world.set_aside, has_its_route))
    ref.placement.is_unwanted = true;
  ref.entry = ++world.last_entry;
  note_placement(world, row);
  return world.set_aside.emplace(ref.entry, row).first->second.ref;
}

void add(World& world, const Addition& addition) {
  const int number = std::stoi(addition.message_id);
  const auto& fact = world.fact(addition.message_id);
  if (fact.undone || world.is_set_aside(number)) return;
  if (addition.reason.starts_with("an earlier event")) world.count("deferred behind its key");
  if (addition.reason.starts_with("its key has so many")) world.count("busy key made way");
  if (addition.reason.starts_with("its turn had not come")) world.count("deferred by a stop");
  if (addition.was_refused && fact.poison && addition.placement.kind == deferred) world.count("culprit deferred");
  append(world, {number,
                 {0, addition.placement, addition.route, addition.key, size_of(fact.event.row),
                  stable_hash(addition.reason)}});
}

/// Gives the entries of those that were due.
std::set<std::int64_t> release(World& world, SetAsideAnswer& answer) {
  std::set<std::int64_t> released;
  for (auto [entry, row] : std::map{world.set_aside}) {
    if (row.ref.placement.kind != scheduled) continue;
    if (const auto left = *fact_of(world, row).due_at - world.wall_clock(); left > 0us) {
      answer.until_next_due = std::min(answer.until_next_due.value_or(1h), std::chrono::ceil<Duration>(left));
      continue;
    }
    world.set_aside.erase(entry);
    row.ref.placement.kind = deferred;
    released.insert(append(world, row).entry);
    world.count("became due");
  }
  answer.released = std::ssize(released);
  return released;
}

Census census_of(const World& world) {
  Census census;
  for (const auto& [entry, row] : world.set_aside) {
    const auto kind = row.ref.placement.kind;
    census.scheduled += kind == scheduled ? 1 : 0;
    if (kind == scheduled) continue;
    ++(kind == parked ? census.parked : census.deferred);
    census.bytes += static_cast<std::int64_t>(row.ref.size.count);
  }
  return census;
}

Chain chain_of(World& world, const std::vector<SetAsideRef>& heads, const SetAsideRef& head, std::size_t followers) {
  Chain chain{head};
  const auto read_back = [&](std::int64_t entry) {
    const auto& row = world.set_aside.at(entry);
    chain.events.emplace_back(fact_of(world, row).event).set_aside = row.ref;
  };
  for (const auto& other : heads) {
    if (!head.key || other.key != head.key || other.entry >= head.entry) continue;
    world.count("offered again");
    read_back(other.entry);
  }
  read_back(head.entry);
  for (const auto& [entry, row] : world.set_aside) {
    if (!head.key || entry <= head.entry || row.ref.key != head.key || row.ref.placement.kind == scheduled) continue;
    if (followers-- == 0 || world.chance(4)) break;  // as for their size
    world.count("follower fetched");
    read_back(entry);
  }
  return chain;
}

void answer_fetches(World& world, const SetAsideWork& work, const std::vector<SetAsideRef>& heads,
                    SetAsideAnswer& answer) {
  std::map<Lane, std::size_t> found;
  std::set<OrderingKey> keys;
  for (const auto& head : heads) {
    const auto fetch = std::ranges::find(work.fetches, lane_of(head), &SetAsideWork::Fetch::lane);
    if (head.placement.kind != deferred || fetch == work.fetches.end() || head.entry <= fetch->after_entry) continue;
    if (++found[fetch->lane] > fetch->count) {
      answer.unfinished.push_back(fetch->lane);
    } else {
      const bool has_its_key = !head.key || keys.insert(*head.key).second;
      answer.chains.push_back(has_its_key ? chain_of(world, heads, head, fetch->followers) : Chain{head});
    }
  }
}

}  // namespace

SetAsideAnswer perform(World& world, const SetAsideWork& work) {
  discard_some(world);
  for (const auto& removal : work.removals) remove(world, removal);
  for (const auto& revision : work.revisions) revise(world, revision);
  for (const auto& addition : work.additions) add(world, addition);
  SetAsideAnswer answer;
  const auto released = work.release ? release(world, answer) : std::set<std::int64_t>{};
  if (work.census) answer.census = census_of(world);
  if (work.reload) answer.keys.emplace();

  const auto heads = heads_of(world);
  std::set<Lane> lanes;
  for (const auto& head : heads) {
    if (work.reload && head.key && !world.hides_keys)
      answer.keys->add(*head.key, head.route, head.placement.is_unwanted);
    if (released.contains(head.entry) || std::ranges::count(work.keys_to_ask_about, head.key) > 0)
      answer.heads.push_back(head);
    if (work.survey_from && head.placement.kind == deferred && lane_of(head) >= *work.survey_from)
      lanes.insert(lane_of(head));
  }
  answer.surveyed.assign(lanes.begin(), lanes.end());
  answer_fetches(world, work, heads, answer);
  return answer;
}

}  // namespace outbox::simulation
