#include "tests/unit/simulated_world.h"

#include <algorithm>
#include <span>
#include <utility>

namespace outbox::simulation {
namespace {

constexpr int kEvents = 60;

}  // namespace

void require(bool condition, const char* promise, int event) {
  if (!condition) throw Violation{std::string{promise} + " (event " + std::to_string(event) + ")"};
}

World::World(std::uint32_t seed) : random(seed) {
  config.limits.events = 1 + random() % 20;
  config.window = {.strict_order = chance(3), .jitter_seed = seed};
  config.clean_table = chance(2);
  config.park_command = "parked add";
  if (!config.window.strict_order) {
    config.on_unroutable = static_cast<Policy>(random() % 3);
    config.on_invalid = chance(2) ? Policy::park : Policy::hold;
  }
  const auto layout = std::make_shared<const Layout>(Layout{{"id"}, {"aggregate_id"}, {"event_type"}, {"payload"}});
  for (std::uint64_t lsn = 100; facts.size() < kEvents; lsn += 10) {
    for (std::uint64_t ordinal = 0, count = 1 + random() % 4; ordinal < count; ++ordinal) {
      Fact fact{
          .key = static_cast<int>(random() % 4), .end = Lsn{lsn + 10}, .invalid = chance(50), .poison = chance(50)};
      const auto type = fact.invalid ? std::nullopt : std::optional<std::string>{"type"};
      fact.event = {
          {layout, {std::to_string(facts.size()), std::to_string(fact.key), type, ""}}, Transaction{Lsn{lsn}}, ordinal};
      facts.push_back(std::move(fact));
    }
  }
}

bool World::fault(int one_in) {
  const bool happens = !healed && chance(one_in);
  faults += happens ? 1 : 0;
  return happens;
}

void World::confirm_slot(Lsn position) {
  if (position <= slot) return;
  for (int number = 0; const auto& fact : facts) {
    if (fact.event.transaction->commit_lsn >= position) break;
    const bool dropped = fact.returned && config.on_unroutable == Policy::drop;
    const bool delivered = fact.confirmed && (fact.cleaned || !config.clean_table);
    require(delivered || fact.parked || dropped, "the slot passed an unsettled event", number++);
  }
  slot = position;
  if (chance(5)) saved_slot = slot;
}

void World::store(int number) {
  auto& fact = facts[static_cast<std::size_t>(number)];
  if (std::exchange(fact.stored, true)) return;
  for (const auto& earlier : std::span{facts}.first(static_cast<std::size_t>(number))) {
    if (earlier.stored || earlier.parked || earlier.invalid || earlier.poison) continue;
    require(earlier.refused, "an event overtook one that was not refused", number);
    require(!config.window.strict_order || earlier.key != fact.key, "strict order let an event overtake its key",
            number);
  }
}

SourceState ScriptedSource::tend(Instant, Lsn settled) {
  if (connected_ && world_.fault(150)) {
    if (world_.chance(2)) world_.slot = world_.saved_slot;
    connected_ = false;
    return SourceState::connecting;
  }
  if (connected_) {
    close(settled, {});
    return SourceState::streaming;
  }
  if (world_.fault(2)) return SourceState::connecting;
  const auto passed = [&](const World::Fact& fact) { return fact.end <= world_.slot; };
  cursor_ = static_cast<std::size_t>(std::ranges::count_if(world_.facts, passed));
  open_end_.reset();
  received_ = {};
  connected_ = true;
  return SourceState::streaming;
}

Lsn ScriptedSource::close(Lsn settled, Instant) {
  if (!connected_) return {};
  require(settled <= received_, "a position was reported that this connection never received", -1);
  world_.confirm_slot(settled);
  return settled;
}

SourceItem ScriptedSource::next() {
  if (world_.chance(4)) return NothingYet{};
  const bool at_end = cursor_ == world_.facts.size();
  if (open_end_ && (at_end || world_.facts[cursor_].end != *open_end_)) {
    received_ = *std::exchange(open_end_, {});
    return Checkpoint{received_};
  }
  if (at_end) return NothingYet{};
  open_end_ = world_.facts[cursor_].end;
  return world_.facts[cursor_++].event;
}

void ScriptedSink::publish(Ticket ticket, const Message& message) {
  tracker_.published(ticket, {"", "", message.id}, 0);
  on_the_wire_.push_back({next_tag_++, std::stoi(message.id)});
}

void ScriptedSink::tend(Instant, std::vector<Outcome>& outcomes) {
  ready_ = !world_.fault(8);
  for (; !on_the_wire_.empty() && !world_.chance(4); on_the_wire_.pop_front()) {
    if (receive(on_the_wire_.front())) continue;
    abandon(tracker_.outstanding() == 1 ? Verdict::rejected : Verdict::suspect, Verdict::suspect, outcomes);
    return;
  }
  // Whatever was stored and not yet confirmed is now in doubt.
  if (world_.fault(80)) return abandon(world_.chance(2) ? Verdict::timed_out : Verdict::lost, Verdict::lost, outcomes);
  while (!unanswered_.empty() && !world_.chance(3)) answer(outcomes);
}

bool ScriptedSink::receive(Publish publish) {
  auto& fact = world_.facts[static_cast<std::size_t>(publish.number)];
  require(!fact.invalid, "an invalid event was published", publish.number);
  if (fact.poison) return false;
  publish.accepted = !world_.fault(12);
  publish.routed = !publish.accepted || !world_.fault(15);
  if (!publish.routed) {
    // A return also taints another copy of the message that is in flight.
    tracker_.returned({"", "", std::to_string(publish.number)});
    fact.returned = true;
  }
  fact.refused = fact.refused || !publish.accepted || !publish.routed;
  if (publish.accepted && (publish.routed || world_.chance(10))) world_.store(publish.number);
  unanswered_.push_back(publish);
  return true;
}

void ScriptedSink::answer(std::vector<Outcome>& outcomes) {
  const auto last = unanswered_.begin() + static_cast<int>(world_.random() % unanswered_.size());
  const bool alike =
      std::all_of(unanswered_.begin(), last, [&](const Publish& each) { return each.accepted == last->accepted; });
  const bool multiple = alike && world_.chance(2);
  const auto first = multiple ? unanswered_.begin() : last;
  for (const auto& each : std::ranges::subrange{first, last + 1}) {
    if (each.accepted && each.routed) world_.facts[static_cast<std::size_t>(each.number)].confirmed = true;
  }
  tracker_.answered(last->tag, multiple, last->accepted, outcomes);
  unanswered_.erase(first, last + 1);
}

void ScriptedSink::abandon(Verdict oldest, Verdict rest, std::vector<Outcome>& outcomes) {
  tracker_.abandon(oldest, "scripted", rest, outcomes);
  on_the_wire_.clear();
  unanswered_.clear();
  next_tag_ = 1;
}

void ScriptedStore::begin(StoreBatch batch) {
  require(!batch_, "two batches were written at once", -1);
  batch_ = std::move(batch);
}

std::optional<StoreResult> ScriptedStore::poll() {
  if (world_.chance(2)) return std::nullopt;
  const auto batch = *std::exchange(batch_, {});
  const auto fact = [&](const std::string& id) -> World::Fact& { return world_.facts.at(std::stoul(id)); };
  StoreResult failed{Error{Fault::temporary, "scripted"}};
  if (world_.fault(6)) return failed;
  for (const auto& receipt : batch.receipts) {
    require(fact(receipt.row_id).confirmed, "an unconfirmed row was cleaned up", std::stoi(receipt.row_id));
    fact(receipt.row_id).cleaned = true;
  }
  for (const auto& parking : batch.parkings) fact(parking.message_id).parked = true;
  if (world_.fault(6)) return failed;  // written, but the answer was lost
  // The operator parks what can never be delivered.
  return StoreResult{.park_requested = batch.held_id && (fact(*batch.held_id).invalid || fact(*batch.held_id).poison)};
}

}  // namespace outbox::simulation
