#include "tests/simulation/database.h"

#include <algorithm>

#include "tests/simulation/set_aside_table.h"

namespace outbox::simulation {
namespace {

using Health = Stream::Health;

[[noreturn]] void fail(World& world, const std::string& fault, Fault kind = Fault::temporary) {
  world.count(fault);
  throw Error{kind, fault};
}

std::shared_ptr<Stream> open_stream(World& world) {
  if (world.now < world.database_back_at) fail(world, "database away");
  if (world.now < world.rival_until || !world.holder.expired()) fail(world, "slot taken", Fault::busy);
  auto stream = std::make_shared<Stream>();
  require(world.slot <= world.recorded.lsn, "the slot is ahead of the record, which is a false gap");
  stream->resume = world.recorded;
  if (stream->resume.lsn > world.slot) world.count("resumed from the record");
  stream->origin = world.origin;
  stream->origin.resume = stream->resume;
  stream->received = stream->resume.lsn;
  stream->commit = static_cast<std::size_t>(
      std::ranges::count_if(world.wal, [&](const Commit& commit) { return commit.end <= stream->received; }));
  world.holder = stream;
  return stream;
}

StoreResult write(World& world, const StoreBatch& batch) {
  const auto failure = [&](const std::string& fault) {
    if (!batch.receipts.empty() || !batch.set_aside.additions.empty()) world.count(fault);
    return StoreResult{Error{Fault::temporary, fault}};
  };
  if (world.now < world.database_back_at || world.mishap(6)) return failure("write failed");
  for (const auto& receipt : batch.receipts) {
    require(world.fact(receipt.row_id).confirmed, "an unconfirmed row was cleaned up", std::stoi(receipt.row_id));
    world.fact(receipt.row_id).cleaned = true;
  }
  auto answer = perform(world, batch.set_aside);
  if (world.mishap(6)) return failure("write done but unanswered");
  // The operator parks what can never be delivered.
  const auto* held = batch.held_id ? &world.fact(*batch.held_id) : nullptr;
  const bool is_hopeless = held != nullptr && (held->invalid || (held->poison && world.now > world.heals_at));
  return {.park_requested = is_hopeless, .set_aside = std::move(answer)};
}

}  // namespace

SimulatedSource::SimulatedSource(World& world)
    : world_(world),
      supervisor_({.check_interval = 1s, .jitter_seed = static_cast<std::uint32_t>(world.random())}),
      tables_{{0, {.accepted = *world.table}}} {}

SourceState SimulatedSource::tend(Instant now, const Position& settled) {
  if (stream_) report(record(now, settled));
  if (supervisor_.state() == SlotSupervisor::State::streaming && is_readable(kSqlSocket) && !failure_) {
    world_.count("database shut down");
    failure_.emplace(Fault::temporary, "terminating connection");
  }
  follow_supervisor(now);
  return supervisor_.source_state();
}

Lsn SimulatedSource::record(Instant now, const Position& settled) {
  try {
    if (writing_.finished()) pacer_->written(writing_.take(world_), now);
    recorded_all_ = !writing_.started() && pacer_->reportable() >= settled.lsn && !pacer_->waiting_since();
  } catch (const Error& error) {
    pacer_->failed(error, now);
  }
  if (const auto position = pacer_->next_write(settled, now)) {
    recorded_all_ = false;
    writing_.start(world_, 30ms, [&world = world_, connection = std::weak_ptr{stream_}, position] {
      const auto stream = connection.lock();
      if (!stream) throw Error{Fault::temporary, "it does not hold the slot"};
      if (stream->health != Health::good || world.mishap(15)) {
        world.unwritable_until = world.now + 2s;  // the longest back-off
        fail(world, "record failed");
      }
      world.record(*position);
      if (!world.mishap(8)) return RecordPacer::Written{position->lsn};
      world.count("standby lags");
      return RecordPacer::Written{};
    });
  }
  return pacer_->reportable();
}

// A report is not acknowledged. It takes time, and is lost if its connection ends first.
void SimulatedSource::report(Lsn settled) {
  require(settled <= stream_->received, "a position was reported that this connection never received");
  if (settled <= reported_) return;
  ++world_.actions;
  reported_ = settled;
  world_.within(5ms, [&world = world_, connection = std::weak_ptr{stream_}, settled] {
    const auto stream = connection.lock();
    if (stream && stream->health == Health::good) world.move_slot(settled);
  });
}

void SimulatedSource::follow_supervisor(Instant now) {
  const auto note_state = [&] { world_.coverage.slot_states.insert(supervisor_.state()); };
  try {
    if (failure_) throw Error{*std::exchange(failure_, {})};
    if (task_.finished()) {
      const bool opens = !stream_;
      stream_ = task_.take(world_);
      released_ = !stream_;
      for (auto& fact : world_.facts) fact.sent = fact.sent && !opens;
      if (opens) pacer_.emplace(RecordPacer::Start{stream_->resume, world_.slot, 1s, 5s, 1});
      supervisor_.task_succeeded(now);
    }
  } catch (const Error& error) {
    ++world_.actions;
    stream_.reset();
    task_ = {};
    pacer_.reset();
    writing_ = {};
    reported_ = {};
    supervisor_.failed(error, now);
  }
  note_state();
  if (const auto task = supervisor_.next_task(now)) start(*task);
  note_state();
}

void SimulatedSource::start(SlotSupervisor::Task task) {
  using enum SlotSupervisor::Task;
  require(!task_.started(), "two tasks shared the SQL connection");
  require((task == open) == (stream_ == nullptr), "a task does not fit the state of the stream");
  if (task == open) return task_.start(world_, 50ms, [&world = world_] { return open_stream(world); });

  const auto longest = world_.mishap(4) ? 1s : 20ms;
  task_.start(world_, longest, [&world = world_, connection = std::weak_ptr{stream_}, task, position = reported_] {
    auto stream = connection.lock();
    if (!stream) throw Error{Fault::temporary, "nobody waits for this any more"};
    if (stream->health == Health::half_open) fail(world, "stream half-open");
    if (stream->health != Health::good) fail(world, "task lost its stream");
    if (task == confirm) world.move_slot(position);  // it waits for as long as the report takes
    if (task != release) return stream;
    require(world.slot >= position, "the stream was closed before the server had the final position");
    return std::shared_ptr<Stream>{};
  });
}

std::optional<Lsn> SimulatedSource::close(Instant now, const Position& settled, Instant deadline, Wait& wait) {
  supervisor_.say_goodbye(deadline);
  if (supervisor_.awaits_final_position()) {
    pacer_->hurry();
    const auto position = record(now, settled);
    if (pacer_->has_finished()) {
      report(position);
      supervisor_.final_position_sent();
    }
  }
  if (supervisor_.state() != SlotSupervisor::State::closed) follow_supervisor(now);
  supervisor_.watch(wait);
  if (supervisor_.state() == SlotSupervisor::State::closed) return reported_;
  require(now < deadline, "the goodbye outlasted its deadline");
  return std::nullopt;
}

bool SimulatedSource::has_frame() const {
  return stream_->health == Health::good && stream_->commit < world_.wal.size() && world_.now >= stream_->arrives_at;
}

SourceItem SimulatedSource::next() {
  if (!failure_ && (stream_->health == Health::cut || stream_->health == Health::server_down)) {
    ++world_.actions;
    world_.count(mid_transaction() ? "stream cut in a transaction" : "stream cut");
    failure_.emplace(Fault::temporary, "lost the connection");
  }
  if (!has_frame()) return NothingYet{};
  ++world_.actions;
  if (world_.chance(4)) stream_->arrives_at = world_.within(world_.mishap(4) ? 300ms : 5ms);
  const auto& commit = world_.wal[stream_->commit];
  const auto event_at = [&](std::size_t index) -> const Event& {
    return world_.facts[static_cast<std::size_t>(commit.events[index])].event;
  };
  while (stream_->event < commit.events.size() && is_among(stream_->resume.latest, event_at(stream_->event)))
    ++stream_->event;
  if (stream_->event < commit.events.size()) return event_at(stream_->event++);
  ++stream_->commit;
  stream_->event = 0;
  return Checkpoint{stream_->received = commit.end};
}

void SimulatedSource::watch(Wait& wait, bool wants_more) const {
  if (failure_) return wait.not_at_all();
  supervisor_.watch(wait);
  if (pacer_) pacer_->watch(wait);
  if (stream_ && wants_more) wait.readable(kStreamSocket);
  if (supervisor_.state() == SlotSupervisor::State::streaming) wait.readable(kSqlSocket);
}

bool SimulatedSource::is_readable(int socket) const {
  if (!stream_ || (socket != kStreamSocket && socket != kSqlSocket)) return false;
  return stream_->health == Health::server_down ||
         (socket == kStreamSocket && (stream_->health == Health::cut || has_frame()));
}

void SimulatedStore::begin(StoreBatch batch) {
  require(!writing_.started(), "two batches were written at once");
  if (!restores_ && batch.set_aside.reload) restores_ = world_.restores;
  writing_.start(world_, 30ms,
                 [&world = world_, restores = restores_.value_or(world_.restores), work = std::move(batch)] {
                   // A connection does not outlast its server.
                   return restores == world.restores ? write(world, work) : StoreResult{Error{Fault::temporary, "cut"}};
                 });
}

std::optional<StoreResult> SimulatedStore::poll() {
  return writing_.finished() ? std::optional{writing_.take(world_)} : std::nullopt;
}

}  // namespace outbox::simulation
