#include "tests/chaos/play.h"

#include <iostream>
#include <map>

#include "tests/chaos/plan.h"

namespace outbox::test {
namespace {

// No fault may repeat an event that has been settled for this long.
constexpr Duration kPromisedMemory = 1s;
// An event in the queue is settled only once its row is cleaned up, and those before it are parked.
constexpr Duration kTimeToSettle = 200ms;
constexpr std::size_t kTimedHorizonOneIn = 4;
constexpr std::size_t kNewTenantOneIn = 3;

// Waiting for the slot is quick, but would excuse a relay that records late, since it reports only what it has
// recorded. So some horizons go by the clock alone.
void draw_horizon(Stage& stage, bool timed, Duration latency) {
  stage.checker->draw_horizon([&] {
    if (timed) return std::this_thread::sleep_for(kPromisedMemory + kTimeToSettle + 2 * latency);
    stage.wait_for_recovery();
  });
}

class Player {
 public:
  Player(Stage& stage, std::size_t faults) : stage_(stage), faults_(faults) {}

  void play() {
    for (const Round& round : plan_rounds(fault_kinds(stage_.kind), faults_, stage_.random)) {
      prepare();
      may_meet_refusals(round) ? play_amid_refusals(round) : play_round(round);
    }
    stage_.wait_for_recovery();
    for (const auto& [name, times] : tally_) std::cout << name << ": " << times << '\n';
  }

 private:
  void prepare() {
    if (!stage_.table_flags.empty() && rounds_ % kNewTenantOneIn == 1) {
      stage_.replace_tenant();
      ++tally_["tenants added, and as many dropped"];
    }
    stage_.wait_for_recovery();
    stage_.find_node_in_use();
    // A slower link means more unconfirmed messages when the fault comes.
    // With few keys, each of which gets one message in a round trip, the relay would fall behind the writers for good.
    const Duration latency(stage_.defers ? 0 : stage_.draw(2) * 40);
    for (Proxy& link : stage_.to_nodes) link.delay(latency);
    const bool timed = rounds_++ % kTimedHorizonOneIn == 0 && !stage_.defers;  // a retry can be half a minute away
    draw_horizon(stage_, timed, latency);
    // The slot has just moved, and faults should meet the relay at every point between two of its reports.
    const std::size_t events = 1 + stage_.draw(60);
    if (!timed) stage_.checker->wait_for_commits(events);
  }

  // A runbook's replay fails at a refusal, and a broker that is killed can forget its topology.
  [[nodiscard]] bool may_meet_refusals(const Round& round) const {
    return stage_.defers && round.first->part != Part::kSlot && round.first->name != "kill broker";
  }

  // The fault strikes either while events are being deferred, or while they catch up.
  void play_amid_refusals(const Round& round) {
    const bool by_nack = stage_.draw(2) == 0;
    const bool while_catching_up = stage_.draw(2) == 0;
    const auto mend = stage_.refuse_events(by_nack);
    ++tally_[by_nack ? "rounds with a full queue" : "rounds with an unbound queue"];
    if (while_catching_up) mend();
    play_round(round);
    if (!while_catching_up) mend();
  }

  void play_round(const Round& round) {
    strike(*round.first, "", [&] {
      if (round.overlap != Overlap::kInForce) return;
      strike(*round.second, ", during that");
      ++tally_["overlaps with a fault in force"];
    });
    if (round.overlap != Overlap::kRecovering) return;
    const std::string mended_at = stage_.wal_lsn();
    stage_.checker->wait_for_commits(stage_.draw(40));
    if (!stage_.has_passed(mended_at)) ++tally_["overlaps with a recovery"];
    strike(*round.second, ", just after that");
  }

  void strike(const Fault& fault, const std::string& remark, const Action& meanwhile = [] {}) {
    std::cout << ++struck_ << '/' << faults_ << ' ' << fault.name << remark << '\n';
    fault.strike(stage_, meanwhile);
    ++tally_[fault.name];
  }

  Stage& stage_;
  std::size_t faults_;
  std::size_t rounds_ = 0;
  std::size_t struck_ = 0;
  std::map<std::string, int> tally_;
};

}  // namespace

void play_faults(Stage& stage, std::size_t faults) { Player(stage, faults).play(); }

}  // namespace outbox::test
