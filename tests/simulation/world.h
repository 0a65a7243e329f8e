// Everything that outlives a crash of the relay: the clock, the database, the broker, and the truth about each event.
// The world misbehaves by a seed, and checks the promises as it is used.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "base/key_set.h"
#include "cdc/source/slot_supervisor.h"
#include "publisher/broker/supervisor.h"
#include "relay/pipeline.h"

namespace outbox::simulation {

/// Thrown when a promise is broken.
class Violation : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

void require(bool condition, const char* promise, int event = -1);

[[nodiscard]] bool is_among(const Position::Events& settled, const Event& event);

/// What some runs have really been through. A fault counts only when it has cost the relay something.
struct Coverage {
  std::map<std::string, int> faults;
  std::set<SlotSupervisor::State> slot_states;
  std::set<BrokerSupervisor::State> broker_states;
};

/// Events are numbered as they are committed, and the number is their id.
struct Fact {
  Event event;
  int key = 0;
  std::string route;
  Instant committed_at;
  std::optional<Timestamp> due_at;
  bool invalid = false;
  bool poison = false;  ///< The broker closes the channel over it, or the endpoint fails.
  bool undone = false;  ///< By a restore.
  bool stored = false, confirmed = false, returned = false, refused = false, cleaned = false;
  bool was_set_aside = false, was_parked = false;  ///< A restore undoes neither.
  bool discarded = false;
  /// When the relay last said that this event and all before it were settled.
  std::optional<Instant> settled_at;
  bool must_not_repeat = false;
  bool overtook = false;  ///< It was stored in a stream behind a message that the broker refused.
  bool sent = false;      ///< Since the stream was last opened. What an earlier one left unsettled may come again.
};

/// A transaction in the WAL. One without events is of another table, and reaches the relay as a keepalive.
struct Commit {
  Lsn end;
  std::vector<int> events;
};

/// A row of the table of events that are set aside.
struct StoredRow {
  int number;
  SetAsideRef ref;
};

/// The server's side of one replication connection.
struct Stream {
  enum class Health {
    good,
    cut,          ///< Reading it fails.
    half_open,    ///< It is silent, so only a check can tell.
    server_down,  ///< The SQL connection beside it is closed too.
  };
  Health health = Health::good;
  std::size_t commit = 0;  ///< The next to send, and the next of its events.
  std::size_t event = 0;
  Instant arrives_at;
  Lsn received;
  Position resume;
  Origin origin;
};

enum class Target { queue, stream, endpoint };

struct World {
  struct Queue {
    Instant full_until;
    Instant unbound_until;
  };

  World(std::uint32_t seed, Coverage& totals, Target target);
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  bool chance(unsigned one_in) { return random() % one_in == 0; }
  /// The same, but never true once the world has healed.
  bool mishap(unsigned one_in) { return now < heals_at && chance(one_in); }
  void count(const std::string& what) { ++coverage.faults[what]; }

  /// Plans `action` for a random time up to `longest` from now, and gives that time.
  Instant within(Duration longest, std::function<void()> action = [] {});
  [[nodiscard]] Instant next_event() const { return agenda.empty() ? Instant::max() : agenda.begin()->first; }
  void run_next_event();

  [[nodiscard]] Fact& fact(const std::string& id) { return facts.at(std::stoul(id)); }
  /// The server takes a report as it is, so this is where a wrong position would lose events.
  void move_slot(Lsn position);
  /// The relay writes its record.
  void record(const Position& position);
  /// The relay's ledger has retired the event.
  void note_settled(const Event& event);
  /// The relay's process is gone. After a clean stop nothing that a queue has may come again, and after any other end
  /// nothing that has been settled for a second.
  void note_end(bool clean);
  /// A queue or the stream takes the event. It `checks_repeats` unless the sender was allowed to, when it sent it.
  void store(int number, bool checks_repeats = true);
  [[nodiscard]] bool has_converged() const { return now > heals_at && slot == wal.back().end && set_aside.empty(); }
  [[nodiscard]] bool is_set_aside(int number) const;
  /// Whether it has been delivered and cleaned up, or the operator has chosen to do without it.
  [[nodiscard]] bool is_done_with(const Fact& fact) const;
  [[nodiscard]] Timestamp wall_clock() const {
    return Timestamp{std::chrono::floor<std::chrono::microseconds>(now.time_since_epoch())};
  }
  /// Routes fall into a few groups, each of which has its queue.
  [[nodiscard]] Queue& queue_of(const Fact& fact) { return queues.at(stable_hash(fact.route) % queues.size()); }

  std::mt19937 random;
  Coverage& coverage;
  const bool has_stream;
  const std::size_t partitions;  ///< Of the stream. Only the events of one partition keep an order.
  const bool has_endpoint;
  bool has_keys;
  bool hides_keys = false;  ///< Sabotage: a new stream is told of no key that has events set aside.
  PipelineConfig config;
  bool clean_table;
  MappingConfig mapping;

  Instant now{1h};
  Instant heals_at = now + 12s;  ///< The faults and the application's writes end here.
  std::multimap<Instant, std::function<void()>> agenda;
  bool woken = false;  ///< Stands for Wait::wake().
  int actions = 0;     ///< Counts whatever the relay does to the world or takes from it.

  std::vector<Fact> facts;
  std::vector<Commit> wal{{Lsn{(1ULL << 37U) - 400}}};  ///< Just before a stream's publisher changes its name.
  Origin origin{"simulation"};
  std::shared_ptr<const Layout> table;
  Lsn slot = wal.back().end;
  Position recorded{slot};
  std::map<std::int64_t, StoredRow> set_aside;  ///< By entry.
  std::int64_t last_entry = 0;
  Instant unwritable_until;  ///< Until then, something has kept the record from being written.
  std::weak_ptr<Stream> holder;
  Instant rival_until;  ///< Until then another process holds the slot.
  Instant database_back_at;
  int restores = 0;

  int broker_restarts = 0;  ///< A connection is dead once this has changed.
  Instant broker_back_at;
  Instant alarm_until;
  std::array<Queue, 3> queues;
  std::map<std::string, Instant> returned_at;  ///< When each route last had no queue for a message.
  std::set<std::string> parked_routes;         ///< Those for which an event was parked as unwanted.
  Instant exchange_declared_at;

 private:
  struct Backup {
    std::size_t commits = 1;
    Lsn slot;
    Position recorded;
    std::map<std::int64_t, StoredRow> set_aside;
    std::int64_t last_entry = 0;
    Origin origin;
  };

  void require_settled(const Position& position) const;
  void require_order(int number);
  [[nodiscard]] bool may_pass_its_key(const Fact& fact, const Fact& earlier) const;
  void write_transaction();
  void forbid_repeats(Duration settled_for);
  void append_event(const Transaction& transaction);
  void strike();
  void break_stream(Stream::Health health);
  void restart_database();
  void back_up();
  void restore();

  unsigned keys_;
  std::string route_column_;  ///< Empty if all events have one route.
  Lsn saved_slot_ = slot;     ///< Where a restart goes back to, since PostgreSQL saves a slot lazily.
  Backup backup_{.slot = slot, .recorded = recorded, .origin = origin};
  std::set<Lsn> undone_and_stored_;
};

/// A sink whose sockets the world can rouse.
class WatchedSink : public Sink {
 public:
  static constexpr int kSocket = 3;

  [[nodiscard]] virtual bool is_readable(int socket) const = 0;
};

/// Stands for a Job: its work is done some time later, even if the relay is gone by then, and its end wakes the loop.
template <typename Result>
class LateJob {
 public:
  void start(World& world, Duration longest, std::function<Result()> work) {
    ++world.actions;
    state_ = std::make_shared<State>();
    world.within(longest, [&world, state = state_, work = std::move(work)] {
      try {
        state->result = work();
      } catch (const Error& error) {
        state->failure = error;
      }
      world.woken = true;
    });
  }

  [[nodiscard]] bool started() const { return state_ != nullptr; }
  [[nodiscard]] bool finished() const { return state_ && (state_->result || state_->failure); }

  Result take(World& world) {
    ++world.actions;
    const auto state = std::exchange(state_, {});
    if (state->failure) throw Error{*state->failure};
    return std::move(*state->result);
  }

 private:
  struct State {
    std::optional<Result> result;
    std::optional<Error> failure;
  };
  std::shared_ptr<State> state_;
};

}  // namespace outbox::simulation
