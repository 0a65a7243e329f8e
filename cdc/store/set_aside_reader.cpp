#include "cdc/store/set_aside_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "cdc/store/stored_row.h"

// A key or a lane is given as a range, and a later entry by comparing rows, so that only the index for it can serve.
namespace outbox {

KeyIndex SetAsideReader::index_keys() const {
  KeyIndex index;
  sql_.for_each_row(
      "SELECT ordering_key, route, unwanted FROM outbox_relay.set_aside WHERE NOT waits AND ordering_key IS NOT NULL "
      "AND slot = " +
          quote_text(slot_),
      [&](const Result& row) {
        index.add(static_cast<OrderingKey>(row.number("ordering_key")), static_cast<Route>(row.number("route")),
                  row.flag("unwanted"));
      });
  return index;
}

// One more than can be offered shows that there are too many. The last is the only one that can hold up its key.
void SetAsideReader::add_heads(std::span<const OrderingKey> keys, SetAsideAnswer& answer) const {
  const std::vector<std::int64_t> numbers{keys.begin(), keys.end()};
  const auto heads = fmt::format(
      "SELECT {} FROM outbox_relay.set_aside WHERE NOT waits AND ordering_key BETWEEN key AND key AND slot = $1",
      kRefColumns);
  const auto rows = sql_.query(fmt::format(R"(
    SELECT head.* FROM unnest($2::bigint[]) key, LATERAL (
      ({0} ORDER BY ordering_key, entry LIMIT {1}) UNION ({0} ORDER BY ordering_key DESC, entry DESC LIMIT 1)) head)",
                                           heads, kMostOffers + 1),
                               {slot_, array_literal(numbers)});
  for (int row = 0; row < rows.size(); ++row) answer.heads.push_back(ref_in(rows, row));
}

// The entries of one slot are committed in the order of their numbers.
void SetAsideReader::add_parked_heads(std::int64_t after_entry, SetAsideAnswer& answer) const {
  sql_.for_each_row(fmt::format("SELECT {} FROM outbox_relay.set_aside WHERE entry > {} AND slot = {} "
                                "AND kind = 'parked' AND NOT waits AND ordering_key IS NOT NULL",
                                kRefColumns, after_entry, quote_text(slot_)),
                    [&](const Result& row) { answer.heads.push_back(ref_in(row)); });
}

// One step through the index for each lane, however many entries it has.
std::vector<Lane> SetAsideReader::survey(Lane from, std::size_t count) const {
  const auto next = [](std::string_view lane) {
    return fmt::format(
        "(SELECT e.lane FROM outbox_relay.set_aside e WHERE slot = $1 AND NOT waits AND kind = 'deferred' "
        "AND e.lane >= {} ORDER BY e.lane LIMIT 1)",
        lane);
  };
  const auto rows = sql_.query(
      fmt::format("WITH RECURSIVE found (lane) AS (SELECT {} UNION ALL SELECT {} FROM found WHERE lane IS NOT NULL) "
                  "SELECT lane FROM found WHERE lane IS NOT NULL LIMIT $3",
                  next("$2"), next("found.lane + 1")),
      {slot_, std::to_string(from), std::to_string(count)});
  std::vector<Lane> lanes;
  lanes.reserve(static_cast<std::size_t>(rows.size()));
  for (int row = 0; row < rows.size(); ++row) lanes.push_back(static_cast<Lane>(rows.number("lane", row)));
  return lanes;
}

// The heads of all lanes come before the followers of any.
void SetAsideReader::fetch(std::span<const SetAsideWork::Fetch> fetches, Bytes limit, SetAsideAnswer& answer) const {
  auto plans = find_heads(fetches, answer);
  if (plans.empty()) return;
  find_neighbours(plans);
  Bytes taken;
  auto beyond = plans.begin();
  for (; beyond != plans.end() && taken < limit; ++beyond) {
    if (beyond->has_its_key) taken.count += beyond->head.size.count;
    for (const auto& offer : beyond->offers) taken.count += offer.size.count;
  }
  for (auto plan = beyond; plan != plans.end(); ++plan) answer.unfinished.push_back(lane_of(plan->head));
  plans.erase(beyond, plans.end());
  for (auto& plan : plans) {
    const auto too_much = [&](const SetAsideRef& each) { return (taken.count += each.size.count) > limit.count; };
    plan.followers.erase(std::ranges::find_if(plan.followers, too_much), plan.followers.end());
  }
  read_events(plans, answer);
}

// One more than is wanted shows that the lane has more.
std::vector<SetAsideReader::Plan> SetAsideReader::find_heads(std::span<const SetAsideWork::Fetch> fetches,
                                                             SetAsideAnswer& answer) const {
  std::vector<std::int64_t> lanes;
  std::vector<std::int64_t> starts;
  std::vector<std::int64_t> counts;
  for (const auto& wanted : fetches) {
    lanes.push_back(as_bigint(wanted.lane));
    starts.push_back(wanted.after_entry);
    counts.push_back(as_bigint(wanted.count));
  }
  const auto rows = sql_.query(fmt::format(R"(
    SELECT head.* FROM unnest($2::bigint[], $3::bigint[], $4::bigint[]) wanted (its_lane, after_entry, count), LATERAL (
      SELECT {} FROM outbox_relay.set_aside
       WHERE slot = $1 AND NOT waits AND kind = 'deferred' AND (lane, entry) > (its_lane, after_entry) AND lane <= its_lane
       ORDER BY lane, entry LIMIT count + 1) head)",
                                           kRefColumns),
                               {slot_, array_literal(lanes), array_literal(starts), array_literal(counts)});
  std::map<Lane, std::vector<SetAsideRef>> by_lane;
  for (int row = 0; row < rows.size(); ++row) {
    const auto head = ref_in(rows, row);
    by_lane[lane_of(head)].push_back(head);
  }
  std::vector<Plan> plans;
  for (const auto& wanted : fetches) {
    auto& heads = by_lane[wanted.lane];
    if (heads.size() > wanted.count) {
      heads.pop_back();
      answer.unfinished.push_back(wanted.lane);
    }
    for (const auto& head : heads) plans.push_back({head, wanted.followers / heads.size()});
  }
  std::ranges::sort(plans, {}, [](const Plan& plan) { return plan.head.entry; });
  std::set<OrderingKey> keys;
  for (auto& plan : plans) plan.has_its_key = !plan.head.key || keys.insert(*plan.head.key).second;
  return plans;
}

// The followers come from two indexes.
void SetAsideReader::find_neighbours(std::vector<Plan>& plans) const {
  std::map<OrderingKey, Plan*> by_key;
  std::vector<std::int64_t> keys;
  std::vector<std::int64_t> heads;
  std::vector<std::int64_t> counts;
  for (auto& plan : plans) {
    if (!plan.head.key || !plan.has_its_key) continue;
    by_key[*plan.head.key] = &plan;
    keys.push_back(as_bigint(*plan.head.key));
    heads.push_back(plan.head.entry);
    counts.push_back(as_bigint(plan.most_followers));
  }
  if (keys.empty()) return;
  const auto rows =
      sql_.query(fmt::format(R"(
    SELECT near.* FROM unnest($2::bigint[], $3::bigint[], $4::bigint[]) given (key, head, count), LATERAL (
      ({0} NOT waits AND (ordering_key, entry) < (key, head) AND ordering_key >= key {1} {2})
      UNION ALL (({0} NOT waits AND {3} {1} count) UNION ALL ({0} waits AND {3} {1} count) {1} count)) near)",
                             fmt::format("SELECT {} FROM outbox_relay.set_aside WHERE slot = $1 AND", kRefColumns),
                             "ORDER BY ordering_key, entry LIMIT", kMostOffers,
                             "(ordering_key, entry) > (key, head) AND ordering_key <= key"),
                 {slot_, array_literal(keys), array_literal(heads), array_literal(counts)});
  for (int row = 0; row < rows.size(); ++row) {
    auto near = ref_in(rows, row);
    if (near.placement.kind == SetAsideKind::parked) near.size = {};
    auto& plan = *by_key.at(*near.key);
    (near.entry < plan.head.entry ? plan.offers : plan.followers).push_back(near);
  }
  for (auto& plan : plans) {
    // An unwanted follower may wait for a head that is not among the offers.
    if (plan.offers.size() == kMostOffers)
      std::erase_if(plan.followers, [](const SetAsideRef& each) { return each.placement.is_unwanted; });
  }
}

// An operator may have removed an entry meanwhile. If that was an offer, it may have had others behind it.
void SetAsideReader::read_events(std::span<const Plan> plans, SetAsideAnswer& answer) const {
  std::map<std::int64_t, Event> events;
  std::vector<std::int64_t> entries;
  const auto want = [&](const SetAsideRef& ref) {
    if (ref.placement.kind == SetAsideKind::parked) return void(events[ref.entry].set_aside = ref);
    entries.push_back(ref.entry);
  };
  for (const auto& plan : plans) {
    if (plan.has_its_key) want(plan.head);
    std::ranges::for_each(plan.offers, want);
    std::ranges::for_each(plan.followers, want);
  }
  const auto rows = sql_.query(StoredEventReader::sql("SELECT * FROM outbox_relay.set_aside WHERE entry = ANY ($1)"),
                               {array_literal(entries)});
  StoredEventReader reader;
  for (int row = 0; row < rows.size(); ++row) {
    if (auto event = reader.take(rows, row)) events[event->set_aside->entry] = std::move(*event);
  }
  for (const auto& plan : plans) {
    auto& chain = answer.chains.emplace_back(Chain{plan.head});
    const auto is_there = [&](const SetAsideRef& each) { return events.contains(each.entry); };
    if (!plan.has_its_key || !is_there(plan.head) || !std::ranges::all_of(plan.offers, is_there)) continue;
    for (const auto& offer : plan.offers) chain.events.push_back(std::move(events.at(offer.entry)));
    chain.events.push_back(std::move(events.at(plan.head.entry)));
    for (const auto& follower : plan.followers) {
      if (is_there(follower)) chain.events.push_back(std::move(events.at(follower.entry)));
    }
  }
}

}  // namespace outbox
